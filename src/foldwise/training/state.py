"""A network that is being trained: its state on the device, and the step that changes it."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from foldwise.config.training import TrainConfig
from foldwise.core import console, plugins
from foldwise.data.augment.on_device import to_input
from foldwise.data.batch import Batch
from foldwise.device.base import Device, parameters_of, say_traced
from foldwise.inference.predict import EvalStep
from foldwise.modeling import optimizers
from foldwise.modeling.backbone import Weights
from foldwise.modeling.criterion import build_criterion
from foldwise.modeling.losses import Criterion
from foldwise.modeling.mixing import draw_mix, mixed
from foldwise.modeling.network import Network, network_for, seed_host, with_preprocessing
from foldwise.modeling.optimizer_state import load_optimizer_state, optimizer_state
from foldwise.modeling.tensor_optimizer import tensor_rates, with_tensors
from foldwise.training.fold_data import FoldData
from foldwise.training.monitor import LossMeter

_AUXILIARY_WEIGHT = 0.3
"""Of an auxiliary classifier's loss, as in GoogLeNet (Szegedy et al., 2015)."""


class TrainState:
    def __init__(
        self, train: TrainConfig, fold_data: FoldData, device: Device, seed: int, start: Weights | None = None
    ) -> None:
        self._train, self._fold_data, self._device = train, fold_data, device
        seed_host(seed)
        spec = fold_data.spec
        network = network_for(spec, start)
        self.spec = with_preprocessing(spec, network)
        network.freeze(train)
        self._average = (
            device.place(copy.deepcopy(network).requires_grad_(False).eval()) if train.ema else None
        )
        self.network = cast(Network, device.place(network.train()))
        self.eval_step = EvalStep(self._average or self.network, self.spec, device)

        criterion = criterion_for(train, fold_data)
        self._host_criterion = copy.deepcopy(criterion).eval()
        self._criterion = device.place(criterion)
        # No scalar, or XLA would stack it with the optimizer's many counts.
        self._loss_sum = device.put(np.zeros(1, np.float32))
        self._optimize(optimizers.parameter_groups(network, train, criterion.parameters()))
        # torch.compile cannot take the gradient of a gradient.
        loss = self._loss if self._is_second_order else device.fuse(self._loss)
        self._shared_loss = device.shared(loss, (self.network, self._criterion))
        self._follow = device.fuse(_follow)

    def _optimize(self, groups: optimizers.Groups) -> None:
        train, device = self._train, self._device
        self._optimizer = optimizers.build_optimizer(groups, train, capturable=device.needs_capturable)
        self._is_second_order = getattr(self._optimizer, "is_second_order", False)
        is_adam, self._adapted = optimizers.takes_tensor_rates(self._optimizer), None
        if device.plan.is_xla and not is_adam:
            self._adapted = with_tensors(self._optimizer, train, device.put)
            if device.plan.replay and not self._adapted:
                say_traced(f"{train.optimizer.name} needs its rate or its state on the host")
        self._tensor_rates = is_adam or bool(self._adapted)
        for parameter in parameters_of(self._optimizer):
            if is_adam:
                first = optimizers.first_state(self._optimizer, parameter)
                self._optimizer.state[parameter] = {
                    name: device.put_like(value, parameter) for name, value in first.items()
                }
            if train.accumulate > 1:
                parameter.grad = device.put(torch.zeros_like(parameter, device="cpu"))
        self._shape: tuple[int, ...] | None = None
        self._compile()

    def _compile(self) -> None:
        names = self.spec.model.name, self._train.optimizer.name
        self._has_plugin = self._criterion.is_plugin or any(map(plugins.is_plugin, names))
        pure = self._tensor_rates and not self._has_plugin
        watch = (self.network, self._criterion, self._optimizer) if self._tensor_rates else ()
        self._steps = {
            update: self._device.compile(
                partial(self._step, update=update), self._state, pure=pure, watch=watch
            )
            for update in (False, True)
        }

    def train_step(self, batch: Batch, seed: int, *, rate: float, updates: int, update: bool = True) -> None:
        """Take one batch. With `update`, step the optimizer at `rate` times its full rate.

        `updates` counts the steps before this one. Nothing is read back from the device.
        """
        seed_host(seed)
        self._device.seed(seed)
        if not self.network.training:
            self.network.train()
        if self._shape not in (None, batch.images.shape):  # A graph serves one size.
            self._compile()
        self._shape = batch.images.shape
        self._steps[update](self._inputs(batch, seed, rate, updates))

    def loss_sum(self) -> float:
        """The sum of the rows' losses since `reset_loss`, over all processes. This waits for the device."""
        return sum(self._device.peers.gather(float(self._device.fetch(self._loss_sum))))

    def reset_loss(self, value: float = 0.0) -> None:
        """Start an epoch, or go on with one."""
        self._device.check_again()
        self._device.release([self._loss_sum])
        self._loss_sum.data = self._device.put(np.array([value * self._device.peers.is_main], np.float32))

    def loss_meter(self) -> LossMeter:
        """For validation, with the loss's parameters as they now are."""
        self._host_criterion.load_state_dict(self._device.fetch(self._weights_of(self._criterion)))
        return LossMeter(self._host_criterion, self._fold_data.targets, self._device.peers)

    def weights(self) -> Weights:
        """A copy, on the host, of the weights that predict: the moving average if there is one."""
        return {
            key: value.to("cpu", copy=True)
            for key, value in self._weights_of(self._average or self.network).items()
        }

    def predict_with(self, weights: Weights) -> None:
        """Go back to what `weights` returned earlier."""
        self._load(self._average or self.network, weights)

    def state_dict(self) -> dict[str, Any]:
        if self._has_plugin:  # Its optimizer may compute what it saves.
            self._device.release(self._state())
        state = {
            "network": self._weights_of(self.network),
            "average": self._average and self._weights_of(self._average),
            "criterion": self._weights_of(self._criterion),
            **optimizer_state(self._optimizer),
            "device": self._device.state_dict(),
        }
        state = self._device.fetch(state)
        if self._adapted:
            self._adapted.restore_counts(state)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a state, which may come from another kind of device or another number of cores."""
        # By position: a plug-in loss's tensors were once stored under other names.
        criterion = dict(zip(self._criterion.state_dict(), state["criterion"].values(), strict=True))
        state = state | {"criterion": criterion}
        modules = {"network": self.network, "average": self._average, "criterion": self._criterion}
        for name, module in modules.items():
            if module:
                self._load(module, state[name])
        if len(state["groups"]) != len(self._optimizer.param_groups):
            console.warn("this model began with one rate for all layers and a fixed loss, and ends so.")
            plain = optimizers.Grouping()
            self._optimize(optimizers.parameter_groups(self.network, self._train, (), plain))
        load_optimizer_state(self._optimizer, state, self._device.put_like)
        if self._adapted:
            self._adapted.move_counts()
        self._device.load_state_dict(state["device"])

    def _weights_of(self, module: torch.nn.Module) -> Weights:
        self._device.release(_tensors(module))
        return dict(module.state_dict())

    def _load(self, module: torch.nn.Module, weights: Weights) -> None:
        self._device.release(_tensors(module))
        # Not load_state_dict, whose copies XLA would compile.
        for key, tensor in module.state_dict(keep_vars=True).items():
            tensor.data = self._device.put_like(weights[key], tensor)

    def _inputs(self, batch: Batch, seed: int, rate: float, updates: int) -> dict[str, Tensor]:
        train, fold_data = self._train, self._fold_data
        rows = {
            "images": batch.images,
            "targets": fold_data.targets_of(batch.rows, batch.images.shape[1:3])
            if batch.targets is None
            else batch.targets,
            "mask": batch.mask.astype("f4"),
        }
        if batch.effects is not None:
            rows["effects"] = batch.effects
        if self.spec.metadata.width:
            rows["metadata"] = fold_data.metadata[batch.rows]
        # Numbers that change from step to step travel as tensors, so that one compiled graph serves them all.
        whole = {}
        if train.mixup or train.cutmix:
            seen = replace(self.spec.input, height=batch.images.shape[-3], width=batch.images.shape[-2])
            whole["mix"] = draw_mix(train, seen, np.random.default_rng(seed))
        if train.ema:  # The average starts short, so that it soon forgets the first weights.
            whole["ema"] = np.array(1 - min(train.ema, (1 + updates) / (10 + updates)), np.float32)
        for group in self._optimizer.param_groups:
            group["lr"] = group["full_lr"] * rate
        if self._tensor_rates:
            whole["rates"] = np.array([group["lr"] for group in self._optimizer.param_groups], np.float32)
        inputs = {name: self._device.put_rows(array) for name, array in rows.items()}
        return inputs | {name: self._device.put(array) for name, array in whole.items()}

    def _step(self, inputs: dict[str, Tensor], *, update: bool) -> None:
        self._device.backward(self._shared_loss(inputs, update), create_graph=self._is_second_order)
        if update:
            self._update(inputs)

    def _loss(self, inputs: dict[str, Tensor]) -> Tensor:
        images = to_input(inputs["images"], inputs.get("effects"), *self.eval_step.normalisation)
        tables = [inputs[name] for name in ("targets", "metadata") if name in inputs]
        if "mix" in inputs:
            images, *tables = mixed(inputs["mix"], images, *tables)
        targets, *metadata = tables
        with self._device.forward_pass():
            outputs = self.network.all_logits(images, *metadata)
        loss, *auxiliary = ((self._criterion(x.float(), targets) * inputs["mask"]).sum() for x in outputs)
        self._loss_sum.add_(loss.detach())
        if auxiliary:
            loss = loss + _AUXILIARY_WEIGHT * sum(auxiliary)
        # Divided by the full size even in a short batch, so that every row of an epoch weighs the same.
        return loss / (self._train.batch_size * self._train.accumulate)

    def _update(self, inputs: dict[str, Tensor]) -> None:
        stepping = self._adapted.stepping if self._adapted else partial(tensor_rates, self._optimizer)
        with stepping(inputs["rates"]) if self._tensor_rates else nullcontext():
            self._device.update(self._optimizer, self._train.clip_norm)
        self._optimizer.zero_grad(set_to_none=self._train.accumulate == 1)
        if self._average:
            self._follow(_floats(self._average), _floats(self.network), inputs["ema"])

    def _state(self) -> list[Tensor]:
        modules = [module for module in (self.network, self._average, self._criterion) if module]
        own = [tensor for module in modules for tensor in _tensors(module)]
        optimizer = self._optimizer
        settings = [
            value for group in optimizer.param_groups for key, value in group.items() if key != "params"
        ]
        # In the parameters' order, which a resumed run shares.
        others = [[(p.grad, optimizer.state.get(p)) for p in parameters_of(optimizer)], settings]
        own += [self._loss_sum, *self.eval_step.normalisation]
        return [*own, *(leaf for leaf in tree_leaves(others) if isinstance(leaf, Tensor))]


def criterion_for(train: TrainConfig, fold_data: FoldData) -> Criterion:
    return build_criterion(train, fold_data.spec.head, fold_data.class_weights)


@torch.no_grad()
def _follow(averages: list[Tensor], currents: list[Tensor], share: Tensor) -> None:
    for average, current in zip(averages, currents, strict=True):
        average.lerp_(current, share)


def _tensors(module: torch.nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _floats(module: torch.nn.Module) -> list[Tensor]:
    return [tensor for tensor in _tensors(module) if tensor.is_floating_point()]
