"""A training step as a CUDA graph: at a batch size of 64, launching its kernels takes longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARMUP_STEP_COUNT = 3  # cuDNN chooses its kernels, and the optimizer allocates its state.


class GraphedStep:
    """Calls `step(*tensors)`, whose shapes never change. The warmup steps update the weights too."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step = step
        self._call_count = 0
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def __call__(self, *tensors: Tensor) -> None:
        self._call_count += 1
        if self._call_count <= _WARMUP_STEP_COUNT:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(*tensors)
            torch.cuda.synchronize()
            return
        if self._graph is None:
            self._inputs, self._graph = [tensor.clone() for tensor in tensors], torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._step(*self._inputs)
        for graph_input, tensor in zip(self._inputs, tensors, strict=True):
            graph_input.copy_(tensor)
        self._graph.replay()
