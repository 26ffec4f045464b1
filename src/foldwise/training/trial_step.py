"""One real training step on made-up pixels. A failure is put down to the key that turns out to cure it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foldwise.config.recipe import Recipe
from foldwise.config.training import TrainConfig
from foldwise.core.errors import FoldwiseError, InputError, ModelError, brief
from foldwise.data.competition import Competition
from foldwise.device.base import Device
from foldwise.modeling.losses import Criterion
from foldwise.modeling.network import Network, network_for, seed_host
from foldwise.modeling.optimizer_state import load_optimizer_state, optimizer_state
from foldwise.modeling.optimizers import Groups, build_optimizer, parameter_groups
from foldwise.training.fold_data import FoldData, trial_data
from foldwise.training.schedule import smaller_inputs
from foldwise.training.state import criterion_for

_USUAL_SIDES = (32, 64, 224, 256, 299, 384)
_NO_CURE = "Correct the model or model.args, or choose another model.name. See docs/models.md."
_RESUME_AFTER = 7
"""Updates: past Lookahead's first, and out of step with any short cycle."""


def prove_step(
    recipe: Recipe, data: FoldData, competition: Competition, device: Device
) -> tuple[Network, Criterion]:
    """Raise InputError unless the model, the loss and the optimizer can learn together, and be resumed."""
    # An optimizer that compiles itself would do so for every shape of this one step.
    with torch.compiler.set_stance("force_eager"):
        try:
            return _step(recipe, data, device)
        except ModelError as error:
            cures = list(_cures(recipe, competition, device))
            remedy = f"It works with {', or with '.join(cures)}." if cures else _NO_CURE
            raise InputError(error.problem, remedy) from error


def _step(recipe: Recipe, data: FoldData, device: Device) -> tuple[Network, Criterion]:
    train, name = recipe.train, recipe.model.name
    seed_host(0)
    network, criterion = network_for(data.spec), criterion_for(train, data)
    network.freeze(train)
    # A device that compiles would spend minutes on a graph that is used once.
    on_gpu = device.plan.kind == "cuda"
    place = device.put if on_gpu else torch.as_tensor
    if on_gpu:
        network, criterion = device.place(network), device.place(criterion)  # type: ignore[assignment]
    groups = parameter_groups(network, train, criterion.parameters())
    optimizer = build_optimizer([dict(group) for group in groups], train)

    rows = _unlike_rows(data)[: train.batch_size]
    images = torch.randn(len(rows), *recipe.input.network_shape)
    inputs = images, torch.from_numpy(data.metadata[rows])
    where = f"a batch of {train.batch_size} at {recipe.input.size_text}"
    with _blaming(ModelError, f"model: {name} cannot train on {where}"):
        with device.forward_pass() if on_gpu else nullcontext():
            outputs = network.train().all_logits(*map(place, inputs))
        if not outputs[0].isfinite().all():
            raise ValueError("its logits are not finite")

    logits = outputs[0].detach().float().requires_grad_()
    with _blaming(InputError, "train.loss cannot train this model", "Correct train.loss or its args."):
        (loss := criterion(logits, place(data.targets_of(rows, images.shape[2:]))).sum()).backward()
        if not loss.isfinite() or logits.grad is None or not logits.grad.isfinite().all():
            raise ValueError("it is not finite, or sends no finite gradient to the logits")
    with _blaming(ModelError, f"model: {name} cannot be differentiated"):
        # Any gradient will do, and a margin's may rightly be 0 for two rows.
        pull = torch.stack([(each.float() * torch.randn_like(each.float())).sum() for each in outputs]).sum()
        pull.backward(create_graph=getattr(optimizer, "is_second_order", False))
        gradients = [value.grad for value in network.parameters() if value.grad is not None]
        if not any(g.any() for g in gradients) or not all(g.isfinite().all() for g in gradients):
            raise ValueError("no finite gradient reaches its weights")

    problem = f"train.optimizer: {train.optimizer.name} cannot train this model"
    with _blaming(InputError, problem, "Correct train.optimizer.args, or choose another train.optimizer."):
        optimizer.step()
        optimizer.zero_grad()
        _prove_resume(groups, train)
    remedy = "Remove it, or let the model take any size: timm's ViTs need model.args.dynamic_img_size=true."
    for small in smaller_inputs(recipe):
        problem = f"train.progressive: {name} cannot train at {small.size_text}"
        with _blaming(InputError, problem, remedy), torch.no_grad():
            network.all_logits(place(images[..., : small.height, : small.width]), place(inputs[1]))
    if device.plan.is_xla:  # Tracing finds the shapes that XLA refuses, and compiles nothing.
        device.place(network.eval())
        for spec in (recipe.input, *smaller_inputs(recipe)):
            kind, key = (ModelError, "model") if spec == recipe.input else (InputError, "train.progressive")
            problem = f"{key}: XLA cannot run {name} at {spec.size_text}"
            with _blaming(kind, problem, "Raise it, or remove it."), torch.no_grad():
                network(device.put(images[..., : spec.height, : spec.width]), *map(device.put, inputs[1:]))
    return network, criterion


@contextmanager
def _blaming(kind: type[InputError], problem: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (FoldwiseError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise kind(f"{problem} ({brief(error)}).", remedy) from error


def _unlike_rows(data: FoldData) -> np.ndarray:
    """Two training rows, with different labels if there are such among the first."""
    targets = data.targets[rows := data.train[:256]]
    return rows[[0, (targets != targets[0]).any(1).argmax()]]


def _cures(recipe: Recipe, competition: Competition, device: Device) -> Iterator[str]:
    """Each change of one key under which the step works."""
    recipe = recipe.changed(model={"pretrained": False})

    def works(trial: Recipe) -> bool:
        try:
            _step(trial, trial_data(trial, competition), device)
        except InputError:
            return False
        return True

    if works(recipe):
        yield "model.pretrained=false, so the first weights are of another model than model.args describes"
        return
    changes: dict[str, dict[str, Any]] = {
        f"no model.args.{name}": {
            "model": {"args": {k: v for k, v in recipe.model.args.items() if k != name}}
        }
        for name in recipe.model.args
    }
    if recipe.model.decoder:
        changes["no model.decoder"] = {"model": {"decoder": None}}
    if recipe.model.pooling:
        changes["no model.pooling"] = {"model": {"pooling": None}}
    if recipe.train.batch_size == 1:
        changes["train.batch_size=2"] = {"train": {"batch_size": 2}}
        changes["train.freeze_batchnorm=true"] = {"train": {"freeze_batchnorm": True}}
    yield from (words for words, change in changes.items() if works(recipe.changed(**change)))
    height = recipe.input.height
    for side in sorted(_USUAL_SIDES, key=lambda side: (side < height, abs(side - height))):
        resized = replace(recipe, input=replace(recipe.input, height=side, width=side))
        if works(resized.changed(train={"image_size": side})):
            yield f"train.image_size={side}"
            return


def _prove_resume(groups: Groups, train: TrainConfig) -> None:
    """On copies of each group's smallest parameter."""
    smallest = [min(group["params"], key=Tensor.numel).detach().cpu() for group in groups]

    def start(values: list[Tensor]) -> tuple[torch.optim.Optimizer, list[Tensor]]:
        own: list[Tensor] = [torch.nn.Parameter(value.detach().clone()) for value in values]
        return build_optimizer([g | {"params": [p]} for g, p in zip(groups, own, strict=True)], train), own

    def advance(optimizer: torch.optim.Optimizer, own: list[Tensor], first: int) -> None:
        for step in range(first, first + _RESUME_AFTER):
            seed_host(step)
            loss = torch.stack([((value - torch.randn_like(value)) ** 4).mean() for value in own]).sum()
            loss.backward(create_graph=getattr(optimizer, "is_second_order", False))
            optimizer.step()
            optimizer.zero_grad()

    whole, unbroken = start([torch.randn(value.shape) for value in smallest])
    advance(whole, unbroken, 0)
    torch.save(optimizer_state(whole), stored := io.BytesIO())
    again, resumed = start(unbroken)
    saved = torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
    load_optimizer_state(again, saved, lambda tensor, like: tensor)
    advance(whole, unbroken, _RESUME_AFTER)
    advance(again, resumed, _RESUME_AFTER)
    if not all(a.allclose(b, 0, 0, equal_nan=True) for a, b in zip(unbroken, resumed, strict=True)):
        raise ValueError("its state_dict leaves out some of its state, so a resumed run would differ")
