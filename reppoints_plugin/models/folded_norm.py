"""ResNet blocks that fold their frozen batch norms into the convolutions before them.

With fixed statistics a batch norm is a scale and a shift. Scaling the kernel instead of its output
gives the same values and gradients, and keeps one map less for every layer of a training step.
"""

from typing import Any

from mmdet.models.backbones.resnet import Bottleneck
from torch import Tensor, nn


def conv_then_norm(conv: Any, norm: Any, maps: Tensor) -> Tensor:
    """Give `norm(conv(maps))`."""
    frozen = type(norm) is nn.BatchNorm2d and norm.affine and not norm.training
    # On a GPU, folding would add launches. Under torch.fx, `maps` is a proxy.
    on_cpu = isinstance(maps, Tensor) and maps.is_cpu
    if not (frozen and type(conv) is nn.Conv2d and conv.bias is None and on_cpu):
        return norm(conv(maps))
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = norm.bias - scale * norm.running_mean
    return conv._conv_forward(maps, conv.weight * scale[:, None, None, None], shift)


class FoldedBottleneck(Bottleneck):
    """mmdet's block, with the same layers and keys."""

    def forward(self, x: Tensor) -> Tensor:
        """Three convolutions, added to the shortcut."""
        maps = conv_then_norm(self.conv1, self.norm1, x).relu_()
        maps = conv_then_norm(self.conv2, self.norm2, maps).relu_()
        maps = conv_then_norm(self.conv3, self.norm3, maps)
        if self.downsample is not None:
            *pooling, conv, norm = self.downsample
            x = conv_then_norm(conv, norm, pooling[0](x) if pooling else x)
        return maps.add_(x).relu_()


def fold_frozen_norms(backbone: nn.Module) -> None:
    """Switch the plain bottleneck blocks of a ResNet or ResNeXt to ours."""
    for block in backbone.modules():
        plain = isinstance(block, Bottleneck) and type(block).forward is Bottleneck.forward
        if plain and not (block.with_plugins or block.with_cp):
            block.__class__ = FoldedBottleneck
