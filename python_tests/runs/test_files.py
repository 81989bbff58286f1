import pytest
import safetensors.torch
import torch

from adamix_ext.errors import UserError
from adamix_ext.runs.folders import earlier_folders, new_folder
from adamix_ext.runs.tensor_files import load_tensors, save_tensors


def test_damaged_and_newer_files_are_named(tmp_path):
    path, header = tmp_path / "file", {"adamix_kind": "checkpoint", "format_version": "4"}
    safetensors.torch.save_file({"a": torch.ones(9)}, path, header)
    with pytest.raises(UserError, match="format version 4"):
        load_tensors(path, "checkpoint")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(UserError, match="truncated or damaged"):
        load_tensors(path, "checkpoint")


def test_shared_weights_are_saved(tmp_path):
    tensors = dict.fromkeys("ab", torch.rand(3, 2))
    save_tensors(tmp_path / "file", "checkpoint", tensors, {})
    torch.testing.assert_close(load_tensors(tmp_path / "file", "checkpoint")[0], tensors)


def test_each_run_gets_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [new_folder("digits-none") for _ in range(11)]
    assert (folders[-1].name, earlier_folders("digits-")) == ("digits-none-11", folders[::-1])
