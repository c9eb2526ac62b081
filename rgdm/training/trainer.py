"""The training loop of all models: resumable, with averaged weights, sample grids and a log."""

import json
import math
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel
from tqdm import tqdm

from rgdm.models.serialization import save_model, to_channels_last
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import ImageData, write_image
from rgdm.training.checkpoint import TrainingState
from rgdm.training.cuda_graph import WARMUP_CALL_COUNT, GraphedStep, make_capturable
from rgdm.training.data_loading import iterate_batches
from rgdm.training.tasks.base import Task
from rgdm.utils.device import has_fast_bfloat16

CHECKPOINT_FILE, LOG_FILE = "checkpoint.safetensors", "log.jsonl"
WARMUP_STEP_COUNT = 100
DECAY_FRACTION = 0.35
MAX_GRADIENT_NORM = 1.0
MAX_WORKER_COUNT = 15
# Reading a loss or averaging the weights synchronizes with a GPU, so not every step does.
READ_INTERVAL, GRAPHED_AVERAGING_INTERVAL = 25, 8


@dataclass(frozen=True)
class TrainingOptions:
    """A run ends at step `step_count` or after `minutes`, whichever is first."""

    step_count: int
    seed: int = 0
    save_interval: int = 500
    first_step: int = 0  # the number of steps that the initial weights have had
    minutes: float | None = None  # of training, without start-up and compilation
    worker_count: int | None = None  # by default 0 on a CPU, and all spare cores with CUDA


def get_learning_rate_factor(step: int, progress: float, options: TrainingOptions) -> float:
    """Warm up, hold, then decay linearly. Until the decay, a run can be extended at no cost."""
    warmup_step_count = min(WARMUP_STEP_COUNT, (options.step_count - options.first_step) / 10)
    warmup = (step - options.first_step + 1) / max(warmup_step_count, 1)
    return max(min(warmup, 1, (1 - progress) / DECAY_FRACTION), 0)


def train(
    task: Task[Any],
    options: TrainingOptions,
    run_directory: Path,
    model_directory: Path | None,
    device: torch.device,
) -> nn.Module:
    """Train from the checkpoint in `run_directory`, if any, and return the averaged network.

    With each checkpoint, the averaged network is also saved to `model_directory`, if given.
    """
    # A task's buffers, such as its hard negatives, belong to one process.
    ddp_options = DistributedDataParallelKwargs(
        find_unused_parameters=True, broadcast_buffers=False
    )
    accelerator = Accelerator(cpu=device.type == "cpu", kwargs_handlers=[ddp_options])
    is_distributed = accelerator.num_processes > 1
    if is_distributed and options.minutes:
        raise InputError("--minutes requires a single process. Use --steps with several.")
    device = accelerator.device if is_distributed else device
    is_graphed = task.supports_cuda_graph and device.type == "cuda" and not is_distributed
    averaging_interval = GRAPHED_AVERAGING_INTERVAL if is_graphed else 1

    state = _create_state(task, device, options.first_step, averaging_interval)
    run_directory.mkdir(parents=True, exist_ok=True)
    if (run_directory / CHECKPOINT_FILE).exists():
        state.load(run_directory / CHECKPOINT_FILE)
    run_step = _create_step(state, accelerator, device, is_graphed)

    max_seconds = 60 * (options.minutes or math.inf)
    elapsed_seconds = torch.tensor(float(state.elapsed_seconds)).share_memory_()  # for the workers

    def get_progress(step: int) -> float:
        step_fraction = (step - options.first_step) / (options.step_count - options.first_step)
        return min(max(step_fraction, elapsed_seconds.item() / max_seconds), 1)

    def get_factor(_: int) -> float:
        return get_learning_rate_factor(state.step, get_progress(state.step), options)

    schedulers = [LambdaLR(optimizer, get_factor) for optimizer in state.optimizers]
    batches = iterate_batches(
        task,
        range(state.step, options.step_count if get_progress(state.step) < 1 else 0),
        [options.seed, accelerator.process_index],
        get_progress,
        _get_worker_count(device) if options.worker_count is None else options.worker_count,
    )
    progress_bar = tqdm(
        desc=run_directory.name,
        initial=state.step,
        total=None if options.minutes else options.step_count,
        mininterval=2,
        disable=not accelerator.is_main_process,
    )
    loss_history: list[Tensor] = []
    step_started, saved_at_seconds = monotonic(), state.elapsed_seconds
    with progress_bar:
        for call_index, (torch_seed, batch) in enumerate(batches):
            torch.manual_seed(torch_seed)
            losses = run_step(*task.prepare_inputs(batch, get_progress(state.step)))
            loss_history.append(torch.stack(list(losses.values())))
            if state.step % averaging_interval == 0:
                state.averaged_model.update_parameters(task.network)
            state.step += 1
            if not is_graphed or call_index > WARMUP_CALL_COUNT:
                state.elapsed_seconds += monotonic() - step_started
            step_started = monotonic()
            elapsed_seconds.fill_(state.elapsed_seconds)
            for scheduler in schedulers:
                scheduler.step()

            progress_bar.update()
            is_finished = get_progress(state.step) >= 1
            is_saved = is_finished or state.step % options.save_interval == 0
            if is_saved or state.step % READ_INTERVAL == 0:
                recent_means = _average_losses(losses, loss_history[-READ_INTERVAL:], state.step)
                progress_bar.set_postfix(recent_means, refresh=False)
            if is_saved:
                metrics = {"seconds": state.elapsed_seconds - saved_at_seconds}
                metrics |= _average_losses(losses, loss_history, state.step)
                if accelerator.is_main_process:
                    _save(state, metrics, run_directory, model_directory, accelerator.num_processes)
                loss_history, saved_at_seconds = [], state.elapsed_seconds
            if is_finished:
                break
    accelerator.wait_for_everyone()
    return state.averaged_model.module


def _create_state(
    task: Task[Any], device: torch.device, first_step: int, averaging_interval: int
) -> TrainingState:
    def update_average(averaged: Sequence[Tensor], current: Sequence[Tensor], _: Any) -> None:
        """Average over about the last 4 % of this run's steps, and at most 1,000.

        Initial weights count as up to 1,000 steps.
        """
        step_count = state.step - first_step + min(first_step, 1000)
        weight = min(1.0, averaging_interval * max(25 / (step_count + 1), 0.001))
        if averaged[0].is_floating_point():
            torch._foreach_lerp_(list(averaged), list(current), weight)

    to_channels_last(task.to(device)).train()
    averaged_model = AveragedModel(task.network, multi_avg_fn=update_average, use_buffers=True)
    averaged_model.eval().requires_grad_(False)
    averaged_model.update_parameters(task.network)  # the first update copies the initial weights
    state = TrainingState(task, averaged_model, task.create_optimizers(), first_step)
    return state


def _create_step(
    state: TrainingState, accelerator: Accelerator, device: torch.device, is_graphed: bool
) -> Callable[..., dict[str, Tensor]]:
    """Return a function that runs one optimization step, and returns its detached losses."""
    task = state.task
    distributed_task = accelerator.prepare_model(task, device_placement=False)
    use_bfloat16 = has_fast_bfloat16(device) and (task.prefers_bfloat16 or device.type == "cuda")
    torch.backends.cudnn.benchmark = True

    def run_step(*inputs: Any) -> dict[str, Tensor]:
        task.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, use_bfloat16, cache_enabled=False):
            losses = distributed_task(*inputs)
        accelerator.backward(sum(losses.values()))
        norm = nn.utils.clip_grad_norm_(task.network.parameters(), MAX_GRADIENT_NORM)
        for optimizer in state.optimizers:
            optimizer.step()
        losses["gradient_norm"] = norm
        return {name: loss.detach().float() for name, loss in losses.items()}

    if not is_graphed:
        return run_step
    task.compile_functions()
    for optimizer in state.optimizers:
        make_capturable(optimizer, device)
    return GraphedStep(run_step)


def _get_worker_count(device: torch.device) -> int:
    core_count = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(core_count - 1, MAX_WORKER_COUNT) if device.type == "cuda" else 0


def _average_losses(
    losses: dict[str, Tensor], history: list[Tensor], step: int
) -> dict[str, float]:
    means = dict(zip(losses, torch.stack(history).mean(dim=0).tolist(), strict=True))
    if not all(map(math.isfinite, means.values())):
        raise RuntimeError(f"Training diverged: a value is non-finite at step {step}: {means}")
    return means


@torch.no_grad()
def _save(
    state: TrainingState,
    metrics: dict[str, float],
    run_directory: Path,
    model_directory: Path | None,
    process_count: int,
) -> None:
    """Write the checkpoint, a log line, the averaged weights and a sample grid."""
    task, network = state.task, state.averaged_model.module
    state.save(run_directory / CHECKPOINT_FILE)
    metrics = metrics | task.compute_metrics(network)
    record = {"step": state.step} | {name: round(value, 5) for name, value in metrics.items()}
    with (run_directory / LOG_FILE).open("a", encoding="utf-8") as log:
        log.write(json.dumps(record) + "\n")
    if model_directory:
        summary = {"steps": state.step, "batch_size": task.batch_size * process_count}
        save_model(network, model_directory, task.architecture, task.config, summary)
        shutil.copy(run_directory / LOG_FILE, model_directory)
    sample_grid = ImageData(task.render_samples(network))
    write_image(sample_grid, run_directory / f"samples-{state.step:06}.png")
