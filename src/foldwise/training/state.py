"""A network that is being trained: its state on the device, and the step that changes it."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from foldwise.config.training import TrainConfig
from foldwise.core import console, plugins
from foldwise.data.augment.on_device import to_input
from foldwise.data.batch import Batch
from foldwise.device.base import Device, parameters_of
from foldwise.inference.predict import EvalStep
from foldwise.modeling import optimizers
from foldwise.modeling.backbone import Weights
from foldwise.modeling.criterion import build_criterion
from foldwise.modeling.losses import Criterion
from foldwise.modeling.mixing import draw_mix, mixed
from foldwise.modeling.network import Network, network_for, seed_host, with_preprocessing
from foldwise.modeling.optimizer_state import load_optimizer_state, optimizer_state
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
        self._loss_sum = device.put(np.zeros((), np.float32))
        self._optimize(optimizers.parameter_groups(network, train, criterion.parameters()))
        # torch.compile cannot take the gradient of a gradient.
        loss = self._loss if self._is_second_order else device.fuse(self._loss)
        self._shared_loss = device.shared(loss, (self.network, self._criterion))
        self._follow = device.fuse(_follow)

    def _optimize(self, groups: optimizers.Groups) -> None:
        train, device = self._train, self._device
        self._optimizer = optimizers.build_optimizer(groups, train, capturable=device.needs_capturable)
        self._is_second_order = getattr(self._optimizer, "is_second_order", False)
        self._tensor_rates = optimizers.takes_tensor_rates(self._optimizer)
        for parameter in parameters_of(self._optimizer):
            if self._tensor_rates:
                first = optimizers.first_state(self._optimizer, parameter)
                self._optimizer.state[parameter] = {
                    name: device.put_like(value, parameter) for name, value in first.items()
                }
            if train.accumulate > 1:
                parameter.grad = device.put(torch.zeros_like(parameter, device="cpu"))
        self._shape: tuple[int, ...] | None = None
        self._compile()

    def _compile(self) -> None:
        has_plugin = self._criterion.is_plugin or plugins.is_plugin(self.spec.model.name)
        pure = self._tensor_rates and not has_plugin
        self._steps = {
            update: self._device.compile(partial(self._step, update=update), self._state, pure=pure)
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
        return sum(self._device.peers.gather(float(self._loss_sum.cpu())))

    def reset_loss(self, value: float = 0.0) -> None:
        self._loss_sum.data = self._device.put(np.array(value * self._device.peers.is_main, np.float32))

    def loss_meter(self) -> LossMeter:
        """For validation, with the loss's parameters as they now are."""
        self._host_criterion.load_state_dict(tree_map_only(Tensor, Tensor.cpu, self._criterion.state_dict()))
        return LossMeter(self._host_criterion, self._fold_data.targets, self._device.peers)

    def weights(self) -> Weights:
        """A copy, on the host, of the weights that predict: the moving average if there is one."""
        return {
            key: value.to("cpu", copy=True)
            for key, value in (self._average or self.network).state_dict().items()
        }

    def predict_with(self, weights: Weights) -> None:
        """Go back to what `weights` returned earlier."""
        self._load(self._average or self.network, weights)

    def state_dict(self) -> dict[str, Any]:
        state = {
            "network": dict(self.network.state_dict()),
            "average": self._average and dict(self._average.state_dict()),
            "criterion": dict(self._criterion.state_dict()),
            **optimizer_state(self._optimizer),
            "device": self._device.state_dict(),
        }
        return tree_map_only(Tensor, Tensor.cpu, state)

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
        self._device.load_state_dict(state["device"])

    def _load(self, module: torch.nn.Module, weights: Weights) -> None:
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
        if self._tensor_rates:
            for group, rate in zip(self._optimizer.param_groups, inputs["rates"], strict=True):
                group["lr"] = rate
        self._device.update(self._optimizer, self._train.clip_norm)
        self._optimizer.zero_grad(set_to_none=self._train.accumulate == 1)
        if self._average:
            self._follow(_floats(self._average), _floats(self.network), inputs["ema"])

    def _state(self) -> list[Tensor]:
        modules = [module for module in (self.network, self._average, self._criterion) if module]
        own = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
        others = [[p.grad for p in self.network.parameters()], list(self._optimizer.state.values())]
        own += [self._loss_sum, *self.eval_step.normalisation]
        return [*own, *(leaf for leaf in tree_leaves(others) if isinstance(leaf, Tensor))]


def criterion_for(train: TrainConfig, fold_data: FoldData) -> Criterion:
    return build_criterion(train, fold_data.spec.head, fold_data.class_weights)


@torch.no_grad()
def _follow(averages: list[Tensor], currents: list[Tensor], share: Tensor) -> None:
    for average, current in zip(averages, currents, strict=True):
        average.lerp_(current, share)


def _floats(module: torch.nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
