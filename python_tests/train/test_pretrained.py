from unittest import mock

import pytest
import short_runs as runs
import torch

from adamix_ext.errors import UserError
from adamix_ext.train import pretrained
from adamix_ext.train.classifier import load_classifier

timm = pytest.importorskip("timm")
X, Y = runs.shaded_images(12, seed=1)
TINY = {"model": "timm/test_resnet.r160_in1k", "image_size": 32, "pretrained": False}


@pytest.mark.parametrize(
    "options",
    [
        {"method": "none"},
        {"method": "noisy"},
        {"method": "mixup", "hidden": True},
        {"method": "mixup+"},
        {"method": "adamixup", "policy": "paper"},
        {"method": "adamixup+", "model": "timm/test_vit.r160_in1k", "lr": 0.001},
    ],
    ids=str,
)
def test_every_method_trains_a_timm_model(tmp_path, data, options):
    runs.train(tmp_path / "out", data=data, epochs=12, **TINY | {"lr": 0.005} | options)
    assert load_classifier(tmp_path / "out").predict(X) == Y.tolist()


def test_the_models_own_size_and_normalisation_unless_told_otherwise(tmp_path):
    options = {"data": runs.save_folder(tmp_path), "model": TINY["model"], "pretrained": False}
    trainer = runs.trainer(**options)
    facts, own = timm.get_pretrained_cfg("test_resnet.r160_in1k"), trainer.preprocessing
    assert (own.input_shape, trainer.config.optimizer) == ((160, 160, 3), "adamw")
    published = torch.tensor([facts.mean, facts.std])
    torch.testing.assert_close(torch.stack((own.mean, own.std)) / 255, published)
    told = runs.trainer(**options, image_size=16, normalise="data").preprocessing
    assert told.input_shape == (16, 16, 3)
    assert told.std.max() < 100


def test_freezing_moves_the_head_alone_and_resuming_downloads_nothing(tmp_path, data, monkeypatch):
    start = timm.create_model("test_resnet", num_classes=3)
    before = {name: value.clone() for name, value in start.state_dict().items()}
    monkeypatch.setattr(pretrained, "download", mock.Mock(side_effect=[start]))
    options = TINY | {"data": data, "pretrained": True, "freeze": True}
    for resume in False, True:
        runs.train(tmp_path / "out", resume, **options)
    after = load_classifier(tmp_path / "out").model.state_dict()
    moved = {name for name in before if not before[name].equal(after[name])}
    assert moved == {"fc.weight", "fc.bias"}


def test_a_failed_download_and_a_misspelt_name_are_named(data, monkeypatch):
    offline = mock.Mock(side_effect=ConnectionError("no route"))
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    with pytest.raises(UserError, match=r"weights of timm/test_resnet.*ConnectionError: no route"):
        runs.trainer(data=data, **TINY | {"pretrained": True})
    with pytest.raises(UserError, match=r"did you mean 'timm/resnet18\.a1_in1k'"):
        runs.trainer(data=data, model="timm/resnet18.a1_in1")


def test_a_name_with_no_published_weights(data):
    name = next(name for name in timm.list_models("resnet*") if not timm.is_model_pretrained(name))
    with pytest.raises(UserError, match=r"no published weights .* --no-pretrained"):
        runs.trainer(data=data, model=f"timm/{name}", image_size=32)


def test_the_real_resnet_is_fine_tuned_and_loads_with_no_network(tmp_path, data, monkeypatch):
    name = "timm/resnet18.a1_in1k"
    try:
        published = pretrained.download(name, (32, 32, 3), 3)
    except UserError as error:
        pytest.skip(str(error))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # it is cached now
    options = {"model": name, "image_size": 32, "freeze": True, "epochs": 10, "method": "none"}
    summary = runs.train(tmp_path / "out", data=data, **options)
    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)
    classifier = load_classifier(tmp_path / "out")
    assert classifier.model.conv1.weight.equal(published.conv1.weight)
    x, y = (part[:24] for part in runs.shaded_images())
    assert summary["test_error"] < 20  # chance is 67
    assert (classifier.predict(x) != y).mean() < 0.2


def test_small_images_leave_bfloat16_on_a_cpu(data):
    assert runs.resolved(data, **TINY).precision == "float32"
    with pytest.raises(UserError, match="use --precision float32"):
        runs.resolved(data, **TINY, precision="bfloat16")
