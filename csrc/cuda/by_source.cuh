// The backward pass of mix and cutmix: a group owns a strip of a source row, and walks its uses.
//
// A source with more than kPiece uses is cut into pieces, at the multiples of kPiece in the list of
// uses. Each piece leaves a partial sum, and further launches merge those, kPiece at a time.
#pragma once

#include "cuda/slice.cuh"
#include "cuda/uses.cuh"

namespace adamix {

constexpr int64_t kPiece = 32;

template <class T>
struct BySource {
  Uses<Acc<T>> uses;
  int64_t strips;
  int64_t pieces;    // 0 where no source is cut
  Acc<T>* partials;  // (pieces, length)
};

// A source, and its range in the list of uses.
struct UseRange {
  int64_t source, begin, end;

  template <class A>
  static __device__ __forceinline__ UseRange of(const Uses<A>& uses, int64_t source) {
    return {source, uses.starts[source], uses.starts[source + 1]};
  }
  __device__ __forceinline__ bool is_cut() const { return end - begin > kPiece; }
  __device__ __forceinline__ int64_t first_piece() const { return ceil_div(begin, kPiece); }
  __device__ __forceinline__ int64_t end_piece() const { return ceil_div(end, kPiece); }
};

template <class A>
__device__ __forceinline__ int64_t source_of_piece(const Plan& plan, const Uses<A>& uses,
                                                   int64_t piece) {
  return plan.index[uses.uses[piece * kPiece].entry];
}

// Groups take the pieces, which are the longer work, and then the sources. A Walker is made for a
// source, and its sum() adds up some of that source's uses.
template <class T, class S, class Walker, class Args>
__global__ void __launch_bounds__(kBlock, Walker::kBlocks)
    by_source_kernel(const Args args, const BySource<T> work) {
  const int64_t item = group_row();
  if (item >= work.pieces + args.plan.sources || group_strip() >= work.strips) return;
  const bool is_piece = item < work.pieces;
  const int64_t source =
      is_piece ? source_of_piece(args.plan, work.uses, item) : item - work.pieces;
  UseRange range = UseRange::of(work.uses, source);
  if (is_piece) {
    if (!range.is_cut()) return;
    if (item > range.first_piece()) range.begin = item * kPiece;
    range.end = smaller(range.end, (item + 1) * kPiece);
  }
  const S slice(args.length);
  // Before the range is looked at, so that its loads and the walker's overlap.
  Walker walker(args, source, slice);
  if (!is_piece && work.pieces > 0 && range.is_cut()) return;
  const Sums<T, S> sums = walker.sum(args, work.uses.uses + range.begin,
                                     static_cast<int>(range.end - range.begin), slice);
  if (is_piece) {
    sums.template round<Acc<T>>().store(work.partials + item * args.length, slice);
  } else {
    sums.round().store(static_cast<T*>(args.grad_x) + source * args.length, slice);
  }
}

// Adds up partial sums that lie `step` pieces apart: into the first of them or, where they are all
// that is left of a source, into its gradient.
template <class T, class S>
__global__ void __launch_bounds__(kBlock)
    merge_pieces_kernel(const MixBackwardArgs args, const BySource<T> work, int64_t step) {
  const int64_t piece = group_row();
  const S slice(args.length);
  if (piece >= work.pieces || !slice.has(0)) return;
  const auto range = UseRange::of(work.uses, source_of_piece(args.plan, work.uses, piece));
  const int64_t count = range.end_piece() - range.first_piece(), reach = step * kPiece;
  const bool merged_before = step > 1 && count <= step;
  if (!range.is_cut() || merged_before || (piece - range.first_piece()) % reach != 0) return;
  Sums<T, S> sums;
  for (int64_t p = piece; p < smaller(piece + reach, range.end_piece()); p += step) {
    Packs<Acc<T>, S> partial;
    partial.load(work.partials + p * args.length, slice);
    sums.add(1, partial);
  }
  if (count <= reach) {
    sums.round().store(static_cast<T*>(args.grad_x) + range.source * args.length, slice);
  } else {
    sums.template round<Acc<T>>().store(work.partials + piece * args.length, slice);
  }
}

template <class T, class S, class Walker, class Args>
void walk_sources(const Args& args, Context& context, int lanes) {
  const int64_t entries = args.plan.entries(), strips = S::strips(args.length, lanes);
  // A short list can't hold a group up for long, and a long row keeps many groups at work on it.
  const bool cuts = entries > (strips * lanes < kBusyThreads / 16 ? 16 * kPiece : 1 << 16);
  const int64_t pieces = cuts ? ceil_div(entries, kPiece) : 0;
  const BySource<T> work{group_uses<Acc<T>>(args.plan, context), strips, pieces,
                         cuts ? context.scratch<Acc<T>>(pieces * args.length) : nullptr};
  launch(by_source_kernel<T, S, Walker, Args>, Shape(pieces + args.plan.sources, lanes, strips),
         context, args, work);
  using Merged = Slice<1, 8>;
  for (int64_t step = 1; step < pieces; step *= kPiece) {
    launch(merge_pieces_kernel<T, Merged>, Merged::shape(pieces, args.length), context,
           static_cast<MixBackwardArgs>(args), work, step);
  }
}

}  // namespace adamix
