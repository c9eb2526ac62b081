"""`rgdm benchmark`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from rgdm.cli.common import Detector, Device, Embedder, Output, Weights, open_registry
from rgdm.preprocessing.errors import ModelError


def benchmark(
    output: Output = Path("runs/results"),
    against: Annotated[
        Path | None,
        Option(metavar="DIR", help="Another checkout, to time in turn with this one."),
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Use one small input, small batches and one repetition.")
    ] = False,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
    embedder: Embedder = None,
) -> None:
    """Time each feature through the API, the command line and the running app.

    With --device cuda or mps, and without --against, it instead checks that device's results
    against the CPU's, and reports its latency and its batch throughput.
    """
    from rgdm.evaluation.benchmark.device import list_disagreements, run_device_benchmark
    from rgdm.evaluation.benchmark.workload import QUICK_WORKLOAD, Workload
    from rgdm.evaluation.markdown import render_markdown, save_report

    workload = QUICK_WORKLOAD if quick else Workload()
    create_registry = partial(open_registry, weights, device, detector, embedder)
    registry = create_registry()
    checks_device = registry.device.type != "cpu" and device is not None and against is None
    output.mkdir(parents=True, exist_ok=True)  # fails now rather than after a long run
    if checks_device:
        cpu_registry = open_registry(weights, "cpu", detector, embedder)
        report = run_device_benchmark(create_registry, cpu_registry, workload)
    else:
        from rgdm.evaluation.benchmark.checkout import Checkout
        from rgdm.evaluation.benchmark.suite import run_benchmark

        # The timed subprocesses do not recognize faces, so they need no embedder.
        options = {"weights": weights, "device": device, "detector": detector}
        model_options = {name: value for name, value in options.items() if value}
        checkouts = [Checkout("this version", None, model_options)]
        if against:  # it uses its own models
            device_option = {"device": device} if device else {}
            checkouts.insert(0, Checkout(against.absolute().name, against, device_option))
        report = run_benchmark(registry, checkouts, workload)
    save_report(report, output)
    print(render_markdown(report))
    if checks_device and (labels := list_disagreements(report)):
        raise ModelError(f"{registry.device} disagrees with the CPU in: {'; '.join(labels)}.")
