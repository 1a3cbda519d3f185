"""Train a small image classifier over six terminals, none of which has seen every class.

python scripts/classify_images.py OUT
"""

import sys

import torch
from torch import Tensor, nn

import fedchain


def images(classes: list[int], count: int) -> tuple[Tensor, Tensor]:
    """Generated 12 by 12 pictures of noisy stripes. The class is their direction."""
    labels = torch.tensor(classes)[torch.randint(len(classes), (count,))]
    y, x = torch.meshgrid(torch.arange(12), torch.arange(12), indexing="ij")
    stripes = torch.sin(torch.stack((x, y, x + y, x - y))[labels] + 6.3 * torch.rand(count, 1, 1))
    return (stripes + torch.randn(count, 12, 12)).unsqueeze(1), labels


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 5), nn.GroupNorm(4, 16), nn.ReLU(), nn.AvgPool2d(8), nn.Flatten(), nn.Linear(16, 4)
    )


def loss(module: nn.Module, batch: list[Tensor]) -> Tensor:
    pictures, labels = batch
    return nn.functional.cross_entropy(module(pictures), labels)


if len(sys.argv) != 2:
    sys.exit(__doc__)
torch.manual_seed(0)
data = [images([terminal % 4, (terminal + 1) % 4], 500) for terminal in range(6)]
trained = fedchain.train_module(
    network(), loss, data, sys.argv[1], settings=fedchain.Settings(rounds=150, batch_size=32, lr=0.05)
)
print("Audit:", fedchain.audit(trained.store).verdict)

classifier = fedchain.load_module(network(), trained.model)  # verifies first
pictures, labels = images([0, 1, 2, 3], 1000)
print(f"Accuracy on fresh images: {(classifier(pictures).argmax(1) == labels).float().mean():.1%}")
