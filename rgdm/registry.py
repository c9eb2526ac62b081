"""The model cache: each model is loaded on first use, once, on one device.

torch is imported lazily too, so a command rejects or skips a file without that delay.
"""

import logging
import os
import re
import threading
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rgdm.preprocessing.errors import ModelError
from rgdm.utils.hub import MissingFileError, download_files, resolve_commit
from rgdm.utils.imports import pause_garbage_collection
from rgdm.utils.resources import CONFIG_FILE, TENSOR_FILE, WEIGHTS_DIRECTORY

if TYPE_CHECKING:
    import torch
    from transformers import SamModel

    from rgdm.models.denoiser import Denoiser
    from rgdm.models.detector import Detector
    from rgdm.models.embedder import FaceEmbedder
    from rgdm.models.eye_pair_unet import EyePairUnet
    from rgdm.models.label_cnn import LabelCnn
    from rgdm.models.refiner import Refiner
    from rgdm.models.segmenter import Segmenter
    from rgdm.models.sface import SFace

SAM_REPOSITORY = "facebook/sam-vit-base"
# Keyword: Hub repository and filename.
ONNX_MODELS = {
    "yunet": ("opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"),
    "sface": ("opencv/face_recognition_sface", "face_recognition_sface_2021dec.onnx"),
}
HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\S+))?")
MODEL_FILES = (CONFIG_FILE, TENSOR_FILE)

logger = logging.getLogger(__name__)


class Registry:
    """A thread-safe, lazy cache of models.

    Args:
        weights: a directory with one subdirectory per model, or a Hub repository as
            `owner/name[@revision]`. It overrides the bundled models that it contains. The default
            is the environment variable `RGDM_WEIGHTS`, then the bundled weights.
        device: a torch device name. The default is CUDA, else MPS, else the CPU.
        detector: `yunet` or the path of a YuNet file, to replace the detector.
        embedder: `sface` or the path of an SFace file, to replace the embedder.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        device: str | None = None,
        detector: str | os.PathLike[str] | None = None,
        embedder: str | os.PathLike[str] | None = None,
    ) -> None:
        self.weights = str(weights or os.environ.get("RGDM_WEIGHTS") or WEIGHTS_DIRECTORY)
        self._device_name = device
        self._yunet_source = str(detector) if detector else None
        self._sface_source = str(embedder) if embedder else None
        self._cache: dict[str, Any] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._repository = self._revision = None
        self._local_directories: dict[str, Path] = {}
        if Path(self.weights).is_dir():
            self._local_directories = _select_model_directories(Path(self.weights))
        elif match := HUB_NAME.fullmatch(self.weights):
            self._repository, self._revision = match["repository"], match["revision"]
        else:
            raise ModelError(
                f"{self.weights} is neither a directory nor a Hub name like owner/name."
            )

    @cached_property
    def device(self) -> "torch.device":
        with pause_garbage_collection():
            from rgdm.utils.device import select_device

        return select_device(self._device_name)

    def get_detector(self) -> "Detector":
        if self._yunet_source is None:
            return cast("Detector", self._get_network("detector"))
        from rgdm.models.yunet import YuNet

        return self._get_onnx_model("yunet", self._yunet_source, YuNet)

    def get_embedder(self) -> "FaceEmbedder | SFace":
        if self._sface_source is None:
            return cast("FaceEmbedder", self._get_network("embedder"))
        from rgdm.models.sface import SFace

        return self._get_onnx_model("sface", self._sface_source, SFace)

    def get_segmenter(self) -> "Segmenter":
        return cast("Segmenter", self._get_network("segmenter"))

    def get_denoiser(self) -> "Denoiser":
        return cast("Denoiser", self._get_network("denoiser"))

    def get_refiner(self) -> "Refiner":
        return cast("Refiner", self._get_network("refiner"))

    def get_trace_remover(self) -> "EyePairUnet":
        return cast("EyePairUnet", self._get_network("trace-remover"))

    def get_eye_restorer(self) -> "EyePairUnet":
        return cast("EyePairUnet", self._get_network("eye-restorer"))

    def get_label_cnn(self, method: str) -> "LabelCnn":
        return cast("LabelCnn", self._get_network(f"cnn-{method}", "label-cnn"))

    def get_sam(self) -> "SamModel":
        return self._get_cached("sam", self._load_sam)

    def get_model_directory(self, name: str) -> Path:
        """Return the directory that the model `name` is loaded from, downloading it if needed."""
        if self._repository is None:
            return self._local_directories.get(name, Path(self.weights) / name)
        commit = self._get_commit(self._repository)
        try:
            download_files(self._repository, [f"{name}/{CONFIG_FILE}"], commit)
        except MissingFileError:
            logger.warning("%s has no %s: using the bundled one.", self.weights, name)
            return WEIGHTS_DIRECTORY / name
        return download_files(self._repository, [f"{name}/{TENSOR_FILE}"], commit) / name

    def get_fingerprint(self) -> str:
        """Return a string that changes whenever a model does, for use in cache keys."""
        directories = self._local_directories or _list_model_directories(WEIGHTS_DIRECTORY)
        sources = [self._yunet_source, self._sface_source]
        paths = [directory / name for directory in directories.values() for name in MODEL_FILES]
        paths += [Path(source) for source in sources if source]
        versions = [(path.resolve(), path.stat().st_mtime_ns) for path in paths if path.is_file()]
        return repr([self._repository and self._get_commit(self._repository), sources, versions])

    def _get_cached[Value](self, key: str, load: Callable[[], Value]) -> Value:
        # One lock per key, so that a slow download does not block other models.
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._cache:
                self._cache[key] = load()
            return cast("Value", self._cache[key])

    def _get_commit(self, repository: str) -> str:
        return self._get_cached("commit", lambda: resolve_commit(repository, self._revision))

    def _get_network(self, name: str, architecture: str | None = None) -> "torch.nn.Module":
        return self._get_cached(name, lambda: self._load_network(name, architecture or name))

    def _get_onnx_model[Model](
        self, keyword: str, source: str, load: Callable[[Path], Model]
    ) -> Model:
        def get_path() -> Path:
            repository, filename = ONNX_MODELS[keyword]
            if source == keyword:
                return download_files(repository, [filename]) / filename
            return Path(source)

        return self._get_cached(keyword, lambda: load(get_path()))

    def _load_network(self, name: str, architecture: str) -> "torch.nn.Module":
        from rgdm.models.serialization import load_model
        from rgdm.utils.device import move_for_inference
        from rgdm.utils.dynamic_batching import DynamicBatcher

        network: Any = load_model(self.get_model_directory(name), architecture)
        if architecture in ("detector", "segmenter"):
            network.fuse_batch_norms()
        move_for_inference(network, self.device)
        if self.device.type == "cuda":
            # float16 would shift the detector's landmarks, and with them every crop.
            use_fp16 = architecture != "detector"
            network.forward = DynamicBatcher(network.forward, self.device, use_fp16)
        return cast("torch.nn.Module", network)

    def _load_sam(self) -> "SamModel":
        directory = download_files(SAM_REPOSITORY, MODEL_FILES)
        from transformers import SamModel

        from rgdm.utils.device import move_for_inference

        model: Any = SamModel.from_pretrained(directory, use_safetensors=True).eval()
        move_for_inference(model, self.device, "get_image_embeddings")
        return cast("SamModel", model)


@cache
def get_default_registry() -> Registry:
    """Return the registry that the Python API uses for `registry=None`."""
    return Registry()


def _list_model_directories(root: Path) -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(root.glob(f"*/{TENSOR_FILE}"))}


def _select_model_directories(root: Path) -> dict[str, Path]:
    """Map each model name to its directory in `root`, else to the bundled one, and log which."""
    bundled, overrides = _list_model_directories(WEIGHTS_DIRECTORY), _list_model_directories(root)
    # An incomplete model is selected too, so that loading it fails instead of being bypassed.
    overrides |= {name: root / name for name in bundled if (root / name / CONFIG_FILE).is_file()}
    if not overrides:
        raise ModelError(
            f"Every model is missing from {root}: expected subdirectories such as "
            f"{root / 'denoiser'}, each with {CONFIG_FILE} and {TENSOR_FILE}."
        )
    if bundled.keys() - overrides.keys():
        logger.warning("Using %s from %s. Other models are bundled.", ", ".join(overrides), root)
    return bundled | overrides
