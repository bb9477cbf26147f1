"""A second device, played by the CPU. It enforces CUDA's rules, and keeps a log of what would cost time there.

It sees the calls that Python makes, and so not the inside of a backward pass. It knows nothing of kernels,
precision, memory or speed.
"""

import contextlib
import os
import traceback
import weakref
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import dataloader

GPU = torch.device("cuda", 0)
READS_A_VALUE = {"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__", "__format__"}
SHAPED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"}
TAKES_BOTH_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "_parse_to"}
RECURRENT = {"gru", "lstm", "rnn_tanh", "rnn_relu"}
NEVER_DETERMINISTIC = {
    *("avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d"),
    *("adaptive_max_pool2d", "fractional_max_pool2d", "fractional_max_pool3d", "ctc_loss", "grid_sample", "histc"),
    *("max_unpool1d", "max_unpool2d", "max_unpool3d", "put_", "median", "kthvalue", "scatter_reduce"),
}
"""From the documentation of `torch.use_deterministic_algorithms`, erring on the strict side."""


def tensors_of(*values):
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += tensors_of(*(value.values() if isinstance(value, dict) else value))
    return found


def has_no_deterministic_kernel(name, args, kwargs):
    if name in ("nll_loss", "cross_entropy"):
        return args[0].ndim > 2
    if name == "interpolate":
        return kwargs.get("mode", "nearest") != "nearest" and args[0].requires_grad
    if name == "embedding_bag":
        return kwargs.get("mode") == "max"
    if name == "pad":
        return kwargs.get("mode") == "reflect" and args[0].requires_grad
    return name in NEVER_DETERMINISTIC


def no_backward_in_evaluation():
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


class Stream(torch.Stream):
    def __new__(cls, _device):
        return super().__new__(cls, "cpu")

    def __init__(self, _device):
        self.unfinished = weakref.WeakSet()

    def wait_stream(self, other):
        other.unfinished.clear()


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.memory = weakref.WeakSet()
        self.process = os.getpid()
        self.stream = self.default_stream = Stream(GPU)
        self.side_streams = []
        self.waits = []
        """Each time that the host would wait: the operation, and the line of ours that called it."""
        self.operations = []
        """The name and the output shapes of each operation on the device."""
        self.uploads = []
        """For each copy to the device, whether it went on a side stream."""

    def holds(self, tensor):
        return not tensor.is_meta and tensor.untyped_storage() in self.memory

    def claim(self, value):
        self.memory.update(tensor.untyped_storage() for tensor in tensors_of(value))
        return value

    def pinned(self, value):
        if any(map(self.holds, tensors_of(value))):
            raise RuntimeError("cannot pin 'torch.cuda.FloatTensor' only dense CPU tensors can be pinned")
        return value

    def watch_epochs(self, strategy):
        """Two lists, which get the waits and the operations inside the strategy's training epochs."""
        waits, operations, epoch = [], [], strategy.training_epoch

        def watched_epoch(**kwargs):
            self.waits, self.operations = waits, operations
            epoch(**kwargs)
            self.waits, self.operations = [], []

        strategy.training_epoch = watched_epoch
        return waits, operations

    def wait(self, why):
        frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
        ours = next((f for f in frames if "ce4l_avalanche" in f.filename or "test_" in Path(f.filename).name), None)
        self.waits.append(f"{why} at {Path(ours.filename).name}:{ours.lineno}" if ours else why)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cuda", "cpu"):
            return self.move(name, args[0], args[1:], dict(kwargs))
        if name in ("pin_memory", "record_stream"):
            return self.pinned(args[0]) if name == "pin_memory" else args[0]
        if kwargs.get("device") is not None:
            return self.create(func, name, args, kwargs)
        inputs = tensors_of(args, kwargs)
        if not any(map(self.holds, inputs)):
            return func(*args, **kwargs)
        self.check(name, args, kwargs, inputs)
        output = func(*args, **kwargs)
        if name in RECURRENT and torch.backends.cudnn.enabled and output[0].requires_grad:
            training = [value for value in args if isinstance(value, bool)][1]  # The first is whether it has biases.
            output[0].register_hook(lambda gradient: gradient if training else no_backward_in_evaluation())
        if name == "copy_":
            return output
        self.operations.append((name, [tuple(tensor.shape) for tensor in tensors_of(output)]))
        return output if name.startswith(("_foreach", "_fused")) and name.endswith("_") else self.claim(output)

    def attribute(self, getter, tensor):
        if not self.holds(tensor):
            return getter(tensor)
        told = {"device": GPU, "is_cuda": True, "is_cpu": False}
        name = getter.__self__.__name__
        return told[name] if name in told else self.claim(getter(tensor))

    def move(self, name, tensor, args, kwargs):
        forced = kwargs.pop("copy", False)
        if name != "to":
            args = (name,)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        was_there = self.holds(tensor)
        goes_there = was_there if device is None else device.type == "cuda"
        if args and isinstance(args[0], torch.Tensor):
            goes_there = self.holds(args[0])
        result = tensor.to(dtype or tensor.dtype, copy=forced or goes_there != was_there)
        if goes_there != was_there and (was_there or not non_blocking):
            self.wait("a copy to the host" if was_there else "a blocking copy to the device")
        if goes_there and not was_there:
            self.uploads.append(self.stream is not self.default_stream)
            self.stream.unfinished.add(result.untyped_storage())
        return self.claim(result) if goes_there else result

    def create(self, func, name, args, kwargs):
        if torch.device(kwargs["device"]).type != "cuda":
            return func(*args, **kwargs)
        made = func(*args, **kwargs | {"device": "cpu"})
        if not isinstance(made, torch.Tensor):
            return made
        if name in ("tensor", "as_tensor") and not (isinstance(args[0], torch.Tensor) and self.holds(args[0])):
            self.wait("a blocking copy to the device")
            made = made.clone()
        return self.claim(made)

    def check(self, name, args, kwargs, inputs):
        if os.getpid() != self.process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if any(tensor.untyped_storage() in side.unfinished for side in self.side_streams for tensor in inputs):
            raise RuntimeError(f"{name} reads a tensor that another stream may still be copying")
        if torch.are_deterministic_algorithms_enabled() and has_no_deterministic_kernel(name, args, kwargs):
            raise RuntimeError(f"{name} does not have a deterministic implementation")
        strays = [tensor for tensor in inputs if tensor.ndim and not self.holds(tensor)]
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if strays or any(isinstance(part, list) for part in index):
                self.wait("an index from the host")
            if any(part.dtype == torch.bool or not part.ndim for part in tensors_of(index) if self.holds(part)):
                self.wait("a mask or a single number as an index")
        elif strays and name not in TAKES_BOTH_DEVICES:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name in READS_A_VALUE | SHAPED_BY_VALUES or (name == "where" and len(args) == 1):
            self.wait(name)

    @contextlib.contextmanager
    def on_stream(self, stream):
        self.side_streams = [side for side in self.side_streams if side.unfinished and side is not stream] + [stream]
        self.stream = stream
        yield
        self.stream = self.default_stream

    def install(self, patch):
        """Make torch.cuda answer for this device. `patch` is a monkeypatch's setattr."""
        answers = {
            "is_available": True,
            "device_count": 1,
            "current_device": 0,
            "get_device_name": "Pretend GPU",
            "mem_get_info": (2**34, 2**35),
            "is_bf16_supported": True,
            "is_current_stream_capturing": False,
            "current_stream": self.default_stream,
            "get_rng_state": torch.zeros(1, dtype=torch.uint8),
            "set_rng_state": None,
            "synchronize": None,
        }
        for name, answer in answers.items():
            patch(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch(torch.nn.RNNBase, "flatten_parameters", lambda _: None)
        patch(torch.cuda, "Stream", Stream)
        patch(torch.cuda, "stream", self.on_stream)
        patch(torch.accelerator, "is_available", lambda: False)
        patch(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        begin, fetch = dataloader._BaseDataLoaderIter.__init__, dataloader._BaseDataLoaderIter.__next__

        def begin_noting_the_wish(batches, loader):
            batches.pins = loader.pin_memory
            begin(batches, loader)

        patch(dataloader._BaseDataLoaderIter, "__init__", begin_noting_the_wish)
        patch(dataloader._BaseDataLoaderIter, "__next__", lambda it: self.pinned(fetch(it)) if it.pins else fetch(it))
        group = torch._C._group_tensors_by_device_and_dtype

        def grouped(*args):  # Optimisers learn from this where their tensors are.
            return {(tensors_of(found)[0].device, dtype): found for (_, dtype), found in group(*args).items()}

        patch(torch._C, "_group_tensors_by_device_and_dtype", grouped)
