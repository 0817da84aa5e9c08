"""What the pipelines share."""

import itertools
import json
import os
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar, Generic, TypeVar, overload

import numpy as np

from keel._images import Image, is_batch, pixels_of
from keel._options import PathLike, as_flags, path_text
from keel._videos import Frame, Source, frames_of, open_video
from keel.runtime import Budget

Answer = TypeVar("Answer")


class Pipeline:
    _kind: ClassVar[Any]
    _reads_unchanged: ClassVar[bool] = False

    def __init__(self, model: PathLike, **settings: Any) -> None:
        self._take_own(settings)
        is_shared = isinstance(settings.get("memory"), Budget)
        budget = [settings.pop("memory")._budget] if is_shared else []
        self._pipeline = self._kind(path_text(model), as_flags(settings), *budget)
        self._has_warned = False
        self._warn(stacklevel=3)

    def _take_own(self, settings: dict[str, Any]) -> None:
        """Removes any settings that are not for the native pipeline."""

    def _warn(self, stacklevel: int) -> None:
        # An 8-bit precision may have no engine until its first image.
        if not self._has_warned and (statistics := self.statistics()):
            self._has_warned = True
            for warning in statistics["warnings"]:
                warnings.warn(warning, RuntimeWarning, stacklevel=stacklevel)

    @property
    def assumed(self) -> dict[str, str]:
        """What neither the settings nor the model's files settled, and so was guessed."""
        return {key.replace("-", "_"): value for key, value in self._pipeline.assumed().items()}

    def statistics(self) -> dict[str, Any]:
        return dict(json.loads(self._pipeline.statistics()))

    def _pixels(self, image: Image) -> Any:
        return pixels_of(image, unchanged=self._reads_unchanged)

    def _run(self, *arguments: Any) -> Any:
        result = self._pipeline.run(*arguments)
        self._warn(stacklevel=4)
        return result


class ImagePipeline(Pipeline, Generic[Answer]):
    """One whose answer is for a single image."""

    def _answer(self, raw: Any) -> Answer:
        """From what the native pipeline gives. It is called in the order of the images."""
        answer: Answer = raw
        return answer

    def _start_video(self) -> None:
        """For a pipeline that remembers earlier frames."""

    def _pixels(self, image: Image) -> Any:
        if isinstance(image, Frame) and not self._reads_unchanged:
            return image._for_model()
        return super()._pixels(image)

    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...]) -> list[Answer]: ...
    @overload
    def __call__(self, image: Image) -> Answer: ...
    def __call__(self, image: Any) -> Any:
        """For a list of images, or an array [images, height, width, channels], a list."""
        if is_batch(image):
            return list(self.map(image))
        return self._answer(self._run(self._pixels(image)))

    def map(self, images: Iterable[Image]) -> Iterator[Answer]:
        """Their answers in order, while the next few are decoded and run."""
        # An iterator may fill one array again and again, as a camera's loop does.
        copies = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        return (answer for _, answer in self._paired(images if is_batch(images) else copies))

    def stream(
        self,
        source: Source,
        *,
        live: bool | None = None,
        reconnect: float = 30,
        tolerate_damage: bool = False,
    ) -> Generator[tuple[Frame, Answer], None, None]:
        """Each of the source's `frames`, with its answer."""
        video = open_video(source, live, reconnect, tolerate_damage)
        self._start_video()
        if video.is_live():  # A frame that was read ahead would grow stale.
            return ((frame, self(frame)) for frame in frames_of(video))
        return self._paired(frames_of(video))

    def _paired(self, images: Iterable[Any]) -> Generator[tuple[Any, Answer], None, None]:
        remaining = iter(images)
        # The first may build the engine, which decides how many run at once.
        for image in itertools.islice(remaining, 1):
            yield image, self._answer(self._run(self._pixels(image)))
        decoders, runners = ThreadPoolExecutor(), ThreadPoolExecutor(self._pipeline.concurrency())
        window = (os.cpu_count() or 1) + self._pipeline.concurrency()
        pending: deque[tuple[Any, Future[Any]]] = deque()

        def run(pixels: Future[Any]) -> Any:
            return self._pipeline.run(pixels.result())

        def oldest() -> tuple[Any, Answer]:
            image, raw = pending.popleft()
            return image, self._answer(raw.result())

        try:
            for image in remaining:
                pixels = decoders.submit(self._pixels, image)
                pending.append((image, runners.submit(run, pixels)))
                if len(pending) > window:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            for pool in (decoders, runners):
                pool.shutdown(cancel_futures=True)
