"""A loss on fixed targets, planned once for many evaluations."""

from numpy.typing import DTypeLike

from ranvier.engine.batch_partition import BatchPartition, Buffer, MicroBatch
from ranvier.engine.ops import LossOp, OpOutput
from ranvier.losses import Loss
from ranvier.typing import Array


class LossEvaluator:
    """Evaluates ``loss`` against ``targets``, for outputs of shape (rows, ``output_count``)."""

    def __init__(self, targets: Array, output_count: int, loss: Loss, dtype: DTypeLike) -> None:
        partition = BatchPartition(len(targets), dtype)
        [batch_slice] = partition.get_thread_slices(MicroBatch(partition.size))
        outputs = OpOutput(Buffer(partition, output_count))
        target_buffer = Buffer(partition, targets.shape[1])
        target_buffer[batch_slice][...] = targets.T
        weights, self._losses = (partition.allocate_per_sample("float64") for _ in range(2))
        weights[:] = loss.get_reduction_factor(output_count)
        self._calls = LossOp(outputs, target_buffer, loss, weights, self._losses).forward(
            batch_slice
        )
        self._outputs = outputs.values[batch_slice].T
        self._gradients = outputs.get_gradient(batch_slice).T

    def __call__(self, outputs: Array) -> tuple[Array, Array]:
        """Return each row's loss and its gradient, in arrays that the next call overwrites."""
        self._outputs.T[...] = outputs.T
        for call in filter(None, self._calls):
            call.run()
        return self._losses, self._gradients
