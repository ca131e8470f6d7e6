"""PyTorch, eager and compiled. Batches are slices of a tensor, as a DataLoader is far slower."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.training.trainers.adam import apply_adam
from benchmarks.training.workloads import LEARNING_RATE, Workload


def compute_batch_loss(
    parameters: list[Tensor], features: Tensor, labels: Tensor, activation: str
) -> Tensor:
    """The mean cross-entropy, with each layer's weights and biases interleaved in `parameters`."""
    outputs, activate_in_place = features, getattr(torch, f"{activation}_")
    for index in range(0, len(parameters) - 2, 2):
        outputs = activate_in_place(torch.addmm(parameters[index + 1], outputs, parameters[index]))
    return functional.cross_entropy(torch.addmm(parameters[-1], outputs, parameters[-2]), labels)


class TorchTrainer(ABC):
    def __init__(self, workload: Workload, threads: int) -> None:
        torch.set_flush_denormal(True)
        torch.set_num_threads(threads)
        torch.manual_seed(workload.seed)
        self.workload = workload
        self.features, self.labels = map(torch.from_numpy, workload.make_data())

    def reset(self) -> None:
        layers = self.workload.make_initial_layers()
        self.parameters = [torch.tensor(array) for layer in layers for array in layer]

    def train(self, epochs: int) -> Sequence[float]:
        return [self.run_epoch() for _ in range(epochs)]

    def run_epoch(self) -> float:
        batches = torch.randperm(self.workload.row_count).split(self.workload.batch_size)
        return torch.stack([self.run_step(indices) for indices in batches]).mean().item()

    def get_batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        return self.features.index_select(0, indices), self.labels.index_select(0, indices)

    @abstractmethod
    def run_step(self, indices: Tensor) -> Tensor:
        """Train on the rows at ``indices``, and return their loss."""


class EagerTrainer(TorchTrainer):
    """Autograd and fused Adam."""

    def reset(self) -> None:
        super().reset()
        trainable = [parameter.requires_grad_() for parameter in self.parameters]
        self.optimizer = torch.optim.Adam(trainable, lr=LEARNING_RATE, fused=True)

    def run_step(self, indices: Tensor) -> Tensor:
        loss = self.compute_loss(indices)
        loss.backward()
        self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None  # Cheaper than `zero_grad`, which enters the profiler.
        return loss.detach()

    def compute_loss(self, indices: Tensor) -> Tensor:
        return compute_batch_loss(
            self.parameters, *self.get_batch(indices), self.workload.activation
        )


class AutocastTrainer(EagerTrainer):
    """Matrix products in bfloat16, and weights in float32."""

    def compute_loss(self, indices: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().compute_loss(indices)


class CompiledTrainer(TorchTrainer):
    """The whole step as one graph: the batch, the loss, its gradients and Adam."""

    def __init__(self, workload: Workload, threads: int) -> None:
        super().__init__(workload, threads)
        torch.compiler.reset()  # Earlier nets would count towards the limit on recompiling.

    def reset(self) -> None:
        super().reset()
        self.first_moments = list(map(torch.zeros_like, self.parameters))
        self.second_moments = list(map(torch.zeros_like, self.parameters))
        # Not a scalar: torch.compile loses in-place updates to a float64 tensor of no dimensions.
        self.steps = self.features.new_zeros(1)

    @torch.compile(fullgraph=True, dynamic=False)
    def run_step(self, indices: Tensor) -> Tensor:
        gradients, loss = torch.func.grad_and_value(compute_batch_loss)(
            self.parameters, *self.get_batch(indices), self.workload.activation
        )
        self.steps.add_(1)
        states = zip(self.parameters, self.first_moments, self.second_moments, strict=True)
        for state, gradient in zip(states, gradients, strict=True):
            updated = apply_adam(*state, gradient, self.steps)
            for old, new in zip(state, updated, strict=True):
                old.copy_(new)
        return loss
