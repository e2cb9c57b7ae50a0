"""A functional model with `add_loss`."""

from typing import Any

import keras

from kmmd.backend import keras_private
from kmmd.backend.keras_private import Functional, producer
from kmmd.editing import connectors, feeding, graphs, inspection
from kmmd.support.registry import register
from kmmd.training import unlabelled
from kmmd.training.global_batch import GlobalBatch
from kmmd.training.penalty import Penalty
from kmmd.training.task_loss import LogsTaskLoss

_LOGGERS = keras.callbacks.CSVLogger, keras.callbacks.TensorBoard, keras.callbacks.RemoteMonitor


class CompiledOnLoad:
    """Keras leaves a loaded model uncompiled where its class has a `compile` of its own."""

    def compile_from_config(self: Any, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)


@register
class Model(LogsTaskLoss, GlobalBatch, CompiledOnLoad, Functional):
    """A functional `keras.Model` that has `add_loss`, logs `task_loss`, and is exact on replicas.

    >>> x, groups = keras.Input((3,)), keras.Input((), dtype="int32")
    >>> hidden = keras.layers.Dense(4)(x)
    >>> model = kmmd.Model([x, groups], keras.layers.Dense(1)(hidden))
    >>> model.add_loss(kmmd.MMDRegularization(name="mmd")(hidden, groups))
    >>> model.get_layer("mmd").name
    'mmd'

    Args:
        inputs: The `keras.Input` tensors, with those of the groups, in a list or a dict.
        outputs: The symbolic outputs.
        name: The model's name.
        **kwargs: As for `keras.Model`.
    """

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, name=name, **kwargs)
        self.output_names = [producer(connectors.untied(x)).operation.name for x in self.outputs]

    def add_loss(self, loss: Any) -> None:
        """Add a term to the loss. Then `compile`.

        Args:
            loss: What a penalty layer returned, any symbolic scalar, or a list of those.

        Raises:
            ValueError: If it is no scalar, if a penalty's result was changed, or if it needs an
                input that the model lacks.
        """
        parts = keras.tree.flatten(loss)
        if not any(isinstance(part, keras.KerasTensor) for part in parts):
            keras.Layer.add_loss(self, loss)
            return
        outputs = self.output
        for part in parts:
            self._check_loss(part)
            is_penalty = isinstance(producer(part).operation, Penalty)
            outputs = connectors.tied(outputs, part, add_loss=not is_penalty)
        frozen = [layer for layer in keras_private.all_layers(self) if not layer.trainable]
        Model.__init__(self, self.input, outputs, name=self.name)
        keras_private.freeze_alone(frozen)

    def _check_loss(self, loss: Any) -> None:
        symbolic = isinstance(loss, keras.KerasTensor)
        if not symbolic or (not isinstance(producer(loss).operation, Penalty) and loss.shape != ()):
            received = f"a tensor of shape {loss.shape}" if symbolic else repr(loss)
            raise ValueError(
                "`loss` must be a symbolic scalar, or what a penalty layer returned, unchanged "
                f"(scale it with its `weight`). Received: {received}"
            )
        inputs = {id(x) for x in self.inputs}
        for node in graphs.upstream_nodes(loss):
            if node.is_input and id(node.outputs[0]) not in inputs:
                raise ValueError(
                    f"`loss` depends on the input '{node.operation.name}', which the model lacks. "
                    "Build it as kmmd.Model([x, groups], outputs)."
                )

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """`keras.Model.compile`, after a check that no penalty was left out of the graph.

        Args:
            *args: As for `keras.Model.compile`.
            **kwargs: The same.

        Raises:
            ValueError: If a penalty was called, but its result is not part of the model.
        """
        inspection.refuse_lost_penalties(self)
        super().compile(*args, **kwargs)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.fit`. It warns of a penalty that no trainable weight comes before.

        If kmmd's batches hold unlabelled rows, the model's `metrics` become its
        `weighted_metrics`, which leave those rows out. Loggers run after the other callbacks, so
        that they see what those add to the logs.

        Args:
            x: The inputs with the groups, or batches such as `kmmd.balanced_batches` makes.
            *args: As for `keras.Model.fit`.
            **kwargs: The same.

        Returns:
            The `History`, which also holds `task_loss` and each penalty's unweighted value.

        Raises:
            ValueError: If a penalty was called, but its result is not part of the model, or if
                the labels to compare within are no whole numbers.
        """
        inspection.refuse_lost_penalties(self)
        self.training_ids = feeding.training_ids(self, x)
        if isinstance(callbacks := kwargs.get("callbacks"), list | tuple):
            kwargs["callbacks"] = sorted(callbacks, key=lambda each: isinstance(each, _LOGGERS))
        inspection.warn_of_frozen_penalties(self)
        unlabelled.leave_out_of_metrics(self, x, kwargs.get("validation_data"))
        history = super().fit(x, *args, **kwargs)
        for callback in callbacks if isinstance(callbacks, list | tuple) else []:
            if hasattr(callback, "on_fit_end"):  # a later one may have changed the parameters
                callback.on_fit_end()
        return history

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.evaluate`. As in `fit`, the metrics leave out unlabelled rows.

        Args:
            x: As for `fit`.
            *args: As for `keras.Model.evaluate`.
            **kwargs: The same.

        Returns:
            The loss and the metrics. `task_loss` is among them only with `return_dict=True`.
        """
        feeding.checked_ids(self, x)
        unlabelled.leave_out_of_metrics(self, x)
        return super().evaluate(x, *args, **kwargs)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(feeding.regrouped(self, inputs), *args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        """Run the model's graph.

        Args:
            inputs: In the structure of the model's inputs, or as `(x, groups)` with a nested `x`.
            training: Whether layers such as dropout behave as in training.
            mask: The inputs' Keras masks.

        Returns:
            The outputs.
        """
        inputs = feeding.regrouped(self, inputs)  # on JAX, Keras does not go through `__call__`
        feeding.report_fractional_ids(self, inputs)
        return super().call(inputs, training=training, mask=mask)
