import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.data import DataLoader

from adamix_ext import nn

ROWS, CLASSES = 20, 10


def step(schedule, error, device="cpu"):
    """On an unmixed batch, of which that share is wrong."""
    y = torch.arange(ROWS, device=device) % CLASSES
    predicted = torch.where(torch.arange(ROWS, device=device) < error * ROWS, (y + 1) % CLASSES, y)
    schedule.step(F.one_hot(predicted, CLASSES).float(), y, nn.Plan.identity(ROWS, y.device))


def test_prob_follows_the_rule(device):
    mixer, expected, steps = nn.MixUp(CLASSES), 0, 400
    schedule = nn.MixingSchedule(mixer, steps)
    assert mixer.prob == 0
    for number, error in enumerate(
        torch.randint(12, (steps,)).div(ROWS).double().round(decimals=2).tolist()
    ):
        step(schedule, error - 1e-6, device)
        target = 0.6 * 0.9 * (1 - number / steps)
        expected = min(max(expected + 200 / steps * (target - error), 0), 1)
        fade = max((0.9 - (number + 1) / steps) / 0.3, 0)
        assert mixer.prob == pytest.approx(min(expected, fade), abs=1e-4)


def test_only_nearly_clean_rows_count_by_their_heaviest_source():
    mixer, y = nn.MixUp(), torch.tensor([0, 1, 2])
    schedule, index = nn.MixingSchedule(mixer, 1000), torch.tensor([[0, 1], [1, 2], [2, 0]])
    schedule.step(torch.eye(3), y, nn.Plan(index, torch.full((3, 2), 0.5)))
    assert mixer.prob == 0
    weights = torch.tensor([[0.05, 0.95], [0.5, 0.5], [0.8, 0.2]])
    schedule.step(torch.eye(3)[[1, 0, 1]], y, nn.Plan(index, weights))
    assert mixer.prob == pytest.approx(0.2 * 0.4 * 0.999)


@pytest.mark.parametrize("pace", [None, 0.6])
def test_with_no_pace_or_no_classes_it_only_fades(pace):
    augment, probs = nn.BatchAugment(mixer=nn.MixUp()), []
    schedule = nn.MixingSchedule(augment, 20, pace)
    for _ in range(20):
        schedule.step(*([torch.zeros(4, 1), torch.zeros(4)] if pace else []))
        probs.append(augment.mixer.prob)
    assert probs == pytest.approx([1] * 12 + [5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6, 0, 0, 0], abs=1e-6)


def test_it_resumes_and_a_set_prob_holds_until_the_next_step():
    first, second = (nn.MixingSchedule(nn.MixUp(), 1000) for _ in range(2))
    step(first, 0)
    second.load_state_dict(first.state_dict())
    assert second.mixer.prob == first.mixer.prob > 0
    second.mixer.prob = 0.9
    assert second.mixer.prob == 0.9
    for schedule in first, second:
        step(schedule, 0.1)
    assert second.mixer.prob == first.mixer.prob


def test_workers_follow_a_cpu_and_refuse_another_device():
    mixer, x = nn.MixUp(), torch.arange(8.0)[:, None]
    loader = DataLoader([x], None, collate_fn=mixer, num_workers=1, persistent_workers=True)
    schedule = nn.MixingSchedule(mixer, 10)
    assert torch.equal(*loader, x)
    step(schedule, 0)
    assert not torch.equal(*loader, x)
    step(schedule, 0, "meta")
    for call in lambda: [*loader], lambda: mixer(x):
        with pytest.raises(RuntimeError, match="follows logits on a GPU"):
            call()


def paced_on_a_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    schedule = nn.MixingSchedule(nn.MixUp(), 1000)
    step(schedule, 0.5 * rank)
    assert schedule.mixer.prob == pytest.approx(0.2 * (0.54 - 0.25))
    dist.destroy_process_group()


@pytest.mark.slow
def test_ranks_share_one_value(tmp_path):
    torch.multiprocessing.start_processes(paced_on_a_rank, (tmp_path,), 2, start_method="spawn")


def test_refusals():
    with pytest.raises(TypeError, match="hold a Mixer"):
        nn.MixingSchedule(nn.BatchAugment(), 10)
    with pytest.raises(ValueError, match="total_steps must be"):
        nn.MixingSchedule(nn.MixUp(), 0)
    with pytest.raises(ValueError, match="needs the plan"):
        nn.MixingSchedule(nn.MixUp(), 10).step(torch.eye(2), torch.arange(2))
