// Every kernel's schema. These ops are private: adamix_ext/ops wraps them in the public ones.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(adamix, m) {
  m.def("_mix(Tensor x, Tensor index, Tensor weights) -> Tensor");
  m.def("_mix_into(Tensor x, Tensor index, Tensor weights, Tensor(a!) into) -> ()");
  m.def(
      "_mix_backward(Tensor grad, Tensor? x, Tensor index, Tensor weights, SymInt sources, "
      "bool channels_last, bool to_x) -> (Tensor, Tensor)");
  m.def("_mask_mix(Tensor x, Tensor index, Tensor weights) -> Tensor");
  m.def(
      "_mask_mix_backward(Tensor grad, Tensor? x, Tensor index, Tensor weights, SymInt sources, "
      "bool to_x) -> (Tensor, Tensor)");
  m.def("_cutmix(Tensor x, Tensor index, Tensor weights, Tensor boxes) -> Tensor");
  m.def(
      "_cutmix_into(Tensor x, Tensor index, Tensor weights, Tensor boxes, Tensor(a!) into) -> "
      "()");
  m.def(
      "_cutmix_backward(Tensor grad, Tensor index, Tensor weights, Tensor boxes, SymInt sources, "
      "bool channels_last) -> Tensor");
  m.def(
      "_paste(Tensor x, Tensor index, Tensor windows, SymInt height, SymInt width, float fill, "
      "bool nearest) -> Tensor");
  m.def(
      "_soft_labels(Tensor labels, Tensor index, Tensor weights, Tensor? boxes, "
      "SymInt num_classes, float smoothing, int ignore_index) -> Tensor");
  m.def(
      "_soft_labels_backward(Tensor grad, Tensor labels, Tensor index, Tensor weights, "
      "Tensor? boxes, float smoothing, int ignore_index) -> Tensor");
  m.def(
      "_mix_cross_entropy(Tensor logits, Tensor labels, Tensor index, Tensor weights, "
      "Tensor? boxes, Tensor? class_weight, float smoothing, int ignore_index, int reduction) -> "
      "(Tensor, Tensor)");
  m.def(
      "_mix_cross_entropy_backward(Tensor grad, Tensor stats, Tensor logits, Tensor labels, "
      "Tensor index, Tensor weights, Tensor? boxes, Tensor? class_weight, float smoothing, "
      "int ignore_index, int reduction, bool to_logits, bool to_weights) -> (Tensor, Tensor)");
  m.def(
      "_mix_binary_cross_entropy(Tensor logits, Tensor labels, Tensor index, Tensor weights, "
      "Tensor? boxes, Tensor? pos_weight, float smoothing, int ignore_index, bool mean) -> "
      "(Tensor, Tensor)");
  m.def(
      "_mix_binary_cross_entropy_backward(Tensor grad, Tensor divisor, Tensor logits, "
      "Tensor labels, Tensor index, Tensor weights, Tensor? boxes, Tensor? pos_weight, "
      "float smoothing, int ignore_index) -> Tensor");
  m.def("_soft_cross_entropy(Tensor logits, Tensor target, int reduction) -> (Tensor, Tensor)");
  m.def(
      "_soft_cross_entropy_backward(Tensor grad, Tensor stats, Tensor logits, Tensor target, "
      "int reduction) -> Tensor");
  m.def(
      "_noisy_copies(Tensor x, SymInt copies, Tensor? std_tensor, float std, Tensor key, "
      "bool original, SymInt first_copy, Tensor? row_ids, float mean, float low, float high) -> "
      "Tensor");
  m.def(
      "_noisy_copies_backward(Tensor grad, SymInt rows, SymInt copies, Tensor key, bool original, "
      "SymInt first_copy, Tensor? row_ids, bool channels_last, bool to_x, bool to_std, bool "
      "std_by_row) -> (Tensor, "
      "Tensor)");
  m.def("_sample_gamma(Tensor logits, Tensor key) -> (Tensor, Tensor, Tensor)");
  m.def(
      "_sample_gamma_backward(Tensor? grad_gamma, Tensor? grad_alpha, Tensor? grad_delta, "
      "Tensor logits, Tensor key) -> Tensor");
  m.def("_fold_weights(Tensor gammas) -> Tensor");
  m.def("_fold_weights_backward(Tensor grad, Tensor gammas) -> Tensor");
  m.def(
      "_sample_plan(SymInt n, int fold, float alpha, Tensor key, bool per_sample, float prob, "
      "Tensor? prob_scale) -> (Tensor, Tensor)");
  m.def(
      "_sample_cutmix_plan(SymInt n, SymInt height, SymInt width, float alpha, Tensor key, "
      "bool per_sample, float prob, float mixup_alpha, float cutmix_prob, SymInt depth, "
      "int cut_axes, Tensor? prob_scale) -> (Tensor, Tensor, Tensor)");
  m.def(
      "_load_batch(Tensor images, Tensor? rows, Tensor mean, Tensor std, Tensor? key, int pad, "
      "bool flip, ScalarType dtype, Tensor? index, Tensor? weights, Tensor? boxes, float erase, "
      "float? erase_value, float noise_std, bool channels_last) -> Tensor");
}
