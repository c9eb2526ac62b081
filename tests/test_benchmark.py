import json
import shutil
import subprocess
from functools import partial

import pytest
import torch
from conftest import need

from rgdm.evaluation import markdown
from rgdm.evaluation.benchmark import comparison, device
from rgdm.evaluation.benchmark.checkout import Checkout
from rgdm.evaluation.benchmark.workload import QUICK_WORKLOAD
from rgdm.registry import Registry
from rgdm.utils.resources import WEIGHTS_DIRECTORY

FAKE_PACKAGE = """
import pathlib, types
Registry = dict
def remove_glasses(path, registry):
    return types.SimpleNamespace(save=lambda output: pathlib.Path(output).write_text(str(registry)))
"""
FAKE_COMMAND = "import json, sys; open(sys.argv[1], 'w').write(json.dumps(sys.argv[2:]))"


def test_report_times_every_interface_with_the_selected_models(rgdm, tmp_path, monkeypatch):
    need(shutil.which("chromium"), "chromium on the PATH")
    weights = tmp_path / "weights"
    shutil.copytree(WEIGHTS_DIRECTORY / "refiner", weights / "refiner")
    commands, initialize = [], subprocess.Popen.__init__
    reports, save_report = [], markdown.save_report

    def record_command(self, command, *arguments, **options):
        commands.append(command)
        initialize(self, command, *arguments, **options)

    def record_report(report, output_directory):
        reports.append(report)
        save_report(report, output_directory)

    monkeypatch.setattr(subprocess.Popen, "__init__", record_command)
    monkeypatch.setattr(markdown, "save_report", record_report)
    options = [f"--weights={weights}", "--device=cpu"]
    status, stdout, stderr = rgdm("benchmark", "--quick", "-o", tmp_path, *options)
    assert status == 0, stderr
    assert stdout.strip() == (tmp_path / "speed.md").read_text(encoding="utf-8").strip()

    model_commands = [command for command in commands if {"remove", "serve"} & set(command)]
    assert [command[-2:] for command in model_commands] == [options] * 7
    [report] = reports
    tables = [table for section in report.sections for table in section.tables]
    assert [len(table.rows) for table in tables] == [7, 5, 6, 1, 4, 3, 3]
    assert all(row[1].value > 0 for table in tables for row in table.rows)
    assert tables[5].get_cell("`rgdm remove`, small crop", "peak memory").value > 0.1
    load_test = report.get_section("The running app").blocks[-1].values
    assert load_test["match_count"] == load_test["request_count"] == 4


def test_checkout_runs_the_code_of_its_directory(tmp_path):
    (tmp_path / "rgdm").mkdir()
    (tmp_path / "rgdm/__init__.py").write_text(FAKE_PACKAGE)
    (tmp_path / "rgdm/__main__.py").write_text(FAKE_COMMAND)
    checkout = Checkout("baseline", tmp_path, {"device": "cpu"})
    checkout.run_command(tmp_path / "arguments.json", "-o")
    assert json.loads((tmp_path / "arguments.json").read_text()) == ["-o", "--device=cpu"]
    with checkout.start_api() as time_removal:
        assert time_removal(tmp_path / "input") > 0
        with pytest.raises(subprocess.CalledProcessError):
            time_removal(tmp_path / "missing" / "input")
    assert (tmp_path / "input.png").read_text() == "{'device': 'cpu'}"


def test_comparison_divides_the_medians(monkeypatch, tmp_path):
    checkouts = old, new = Checkout("old"), Checkout("new")
    samples = [("warm", old, 6), ("warm", new, 2), ("warm", old, 6), ("warm", old, 60)]
    monkeypatch.setattr(comparison, "_time_api", lambda *_: samples)
    cold_samples = [("cold start", old, 1), ("cold start", new, 2)]
    monkeypatch.setattr(comparison, "_time_commands", lambda *_: cold_samples)
    monkeypatch.setattr(comparison.browser, "has_chromium", lambda: False)
    table, note = comparison.compare_checkouts(checkouts, {}, QUICK_WORKLOAD)
    assert table.columns[1:4] == ["old", "new", "speed-up"]
    assert [[cell.value for cell in row[1:]] for row in table.rows] == [
        [6, 2, 3, 2],
        [1, 2, 0.5, 1.8],
    ]
    assert "`chromium` is not on the PATH" in note.template


def test_directory_without_the_project_is_refused(rgdm, tmp_path):
    status, _, stderr = rgdm("benchmark", "--against", tmp_path, "-o", tmp_path)
    assert status == 1
    assert "is not a checkout" in stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_missing_gpu_is_a_clear_error(rgdm, tmp_path):
    status, _, stderr = rgdm("benchmark", "--device", "cuda", "-o", tmp_path)
    assert (status, stderr.count("\n")) == (1, 1)
    assert "'cuda' is not available" in stderr


def test_device_report_flags_only_the_network_that_differs():
    reference = Registry(device="cpu")
    reference.get_embedder().head[-1].running_mean.add_(1)
    report = device.run_device_benchmark(partial(Registry, device="cpu"), reference, QUICK_WORKLOAD)
    assert device.list_disagreements(report) == ["embedding: cosine distance"]
    [agreement], [latency], [throughput] = (section.tables for section in report.sections[1:])
    assert [row[1].value for row in agreement.rows[:-1]] == [0] * 6
    assert min(cell.value for cell in latency.rows[0][1:]) > 0
    assert throughput.rows[0][:2] == [1, QUICK_WORKLOAD.batch_size]
    assert "files a second" in markdown.render_markdown(report)
