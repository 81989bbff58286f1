"""Threads, DataLoader workers and DDP ranks."""

import copy
from concurrent.futures import ThreadPoolExecutor

import helpers as h
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, default_collate

import adamix_ext
from adamix_ext.nn import AdaMixUp, MixUp, NoisyCopies


class Collate:
    def __init__(self):
        self.mixup = MixUp(4, generator=torch.Generator().manual_seed(0))

    def __call__(self, samples):
        return self.mixup(*default_collate(samples))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_mix_in_collate_fn_and_never_repeat_each_other(start):
    samples = [(torch.full((50_000,), float(label)), label) for label in range(4)] * 2
    Collate()(samples)  # starts this process's thread pool before the fork
    loader = DataLoader(
        samples, 4, num_workers=2, collate_fn=Collate(), multiprocessing_context=start
    )
    batches = [*loader, *loader] if start == "fork" else [*loader]
    for x, soft in batches:
        torch.testing.assert_close(x[:, -1], soft @ torch.arange(4.0))
    assert len(torch.stack([soft for _, soft in batches]).unique(dim=0)) == len(batches)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_follow_prob_and_eval(start):
    samples, collate = [(torch.full((3,), float(label)), label) for label in range(4)], Collate()
    options = {"multiprocessing_context": start, "persistent_workers": True}
    loader = DataLoader(samples, 4, num_workers=1, collate_fn=collate, **options)
    twin = copy.deepcopy(collate.mixup)
    for prob, training in (1, True), (0, True), (1, False), (1, True):
        collate.mixup.train(training).prob = prob
        twin.train(not training).prob = 1 - prob
        ((x, y),) = loader
        assert torch.equal(x[:, 0], torch.arange(4.0)) == (not prob or not training)
        assert y.is_floating_point() == training


def switch_off(mixup):
    mixup.eval().prob = 0


def test_another_process_cannot_switch_the_original_off():
    mixup = MixUp()
    child = torch.multiprocessing.get_context("fork").Process(target=switch_off, args=(mixup,))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert (mixup.sample(torch.zeros(8)).weights[:, 0] < 1).all()


def test_results_depend_on_neither_callers_nor_thread_count():
    x, std = torch.randn(67, 5003, requires_grad=True), torch.rand(5003, requires_grad=True)
    index, weights = h.random_plan(134, 67, 3, "cpu")
    weights.requires_grad_()

    def work(_):
        logits = adamix_ext.mix(adamix_ext.noisy_copies(x, 1, std, h.key_of(1)), index, weights)
        loss = adamix_ext.mix_cross_entropy(logits, torch.arange(134), index, weights, 0.1)
        return loss, *torch.autograd.grad(loss, (x, std, weights))

    threads, results = torch.get_num_threads(), []
    for count in 1, 3, threads:
        torch.set_num_threads(count)
        results.append(work(None))
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(work, range(12))
    assert all(all(map(torch.equal, result, results[0])) for result in results)


def rank_main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    x = torch.randn(8, 4)
    ada = nn.parallel.DistributedDataParallel(AdaMixUp(nn.Linear(4, 6), nn.Linear(6, 8)))
    for objective in "joint", "class", "intrusion":
        ada(x, torch.arange(8), objective).backward()
    own = [MixUp()(x), NoisyCopies(1, 1.0)(x), ada.module.stats.gamma]
    shared = [NoisyCopies(1, 1.0, online=False)(x), *(p.grad for p in ada.parameters())]
    torch.save((own, shared), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_ranks_with_one_seed_have_their_own_online_keys(tmp_path):
    torch.multiprocessing.spawn(rank_main, (tmp_path,), nprocs=2)
    (own, shared), (other_own, other_shared) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)
    )
    assert not any(map(torch.equal, own, other_own))
    assert all(map(torch.equal, shared, other_shared))
