"""Tensors as bytes, by name. Compression sends each row of a matrix as int8 and a scale, with no state."""

import safetensors.numpy
import torch

from fewface.models.file import Weights

SCALE = "/scale"
# Biases and statistics are few and sensitive, so they travel exactly.
MIN_ROW = 64


def pack(tensors: Weights, compress: bool) -> bytes:
    packed = {}
    for name, values in tensors.items():
        values = values.detach()
        if compress and values.ndim > 1 and values.numel() >= MIN_ROW * len(values):
            scale = values.abs().amax(tuple(range(1, values.ndim)), keepdim=True).div_(127).clamp_(min=1e-30)
            packed[name + SCALE] = scale
            values = (values / scale).round_().to(torch.int8)
        packed[name] = values
    return safetensors.numpy.save(
        {name: values.cpu().contiguous().numpy() for name, values in packed.items()}
    )


def unpack(data: bytes) -> Weights:
    packed = {name: torch.from_numpy(values) for name, values in safetensors.numpy.load(data).items()}
    tensors = {}
    for name in sorted(packed):
        values, scale = packed[name], packed.get(name + SCALE)
        if scale is not None:
            values = values.float().mul_(scale)
        if not name.endswith(SCALE):
            tensors[name] = values
    return tensors
