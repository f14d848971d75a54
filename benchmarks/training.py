"""Time training steps beside the usual research loop, measure memory at ten times the data, and print Markdown tables.

    python benchmarks/training.py COCO_CAPTIONS.json

Both sides train the CLIP-Captioner's shape over the same cached ViT-B/16 features. It needs the dev extra.
"""

import argparse
import csv
import dataclasses
import os
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
from measuring import CUTLINE, heading, machine, peak_megabytes, row, seconds
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from cutline.data.annotations import read_annotations
from cutline.data.checks import CheckReport
from cutline.metrics.reward import CiderReward
from cutline.model.devices import fastest_dtype
from cutline.training.batches import Batches
from cutline.training.cross_entropy import CrossEntropy
from cutline.training.dataset import Dataset
from cutline.training.feeds import Feeds
from cutline.training.recipe import Stage, read_recipe
from cutline.training.self_critical import SelfCritical
from cutline.training.starting import new_model
from cutline.training.stepper import Stepper
from cutline.training.team import Team

CPU = torch.device("cpu")
IMAGES, BEAM, SAMPLE_TOKENS = 64, 5, 14  # Untrained models seldom end a caption, so both stop at a usual length.
CAPTIONS_PER_STEP = {"Cross-entropy": 80, "Self-critical": 40}


class ResearchLoop(nn.Module):
    """nn.Transformer in float32, a caption for each sample, and a beam search that keeps its gradients."""

    def __init__(self, model, records, features):
        super().__init__()
        shape, self.vocabulary, self.features = model.config.architecture, model.vocabulary, features
        self.project = nn.Linear(features.shape[2], shape.width)
        self.words, self.positions = nn.Embedding(len(self.vocabulary), shape.width), nn.Embedding(80, shape.width)
        self.transformer = nn.Transformer(shape.width, shape.heads, 3, 3, shape.hidden_width, batch_first=True)
        for layer in (*self.transformer.encoder.layers, *self.transformer.decoder.layers):
            # cutline drops out only each sub-layer's output. The other places are slow on a CPU, so they go here too.
            layer.dropout.p = layer.self_attn.dropout = getattr(layer, "multihead_attn", layer.self_attn).dropout = 0
        self.output = nn.Linear(shape.width, len(self.vocabulary))
        self.optimizer = torch.optim.Adam(self.parameters(), 1e-5)
        self.reward = CiderReward([record.captions for record in records])  # cutline's, so that it is no handicap.
        self.samples = [
            (image, torch.tensor([self.vocabulary.start, *tokens, self.vocabulary.end]))
            for image, record in enumerate(records)
            for tokens in self.vocabulary.encode(record.captions)
        ]

    def decode(self, tokens, memory):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        words = self.words(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.transformer.decoder(words, memory, tgt_mask=mask, tgt_is_causal=True)

    def update(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def cross_entropy(self, captions):
        images, tokens = zip(*(self.samples[i] for i in torch.randperm(len(self.samples))[:captions]), strict=True)
        tokens = pad_sequence(tokens, batch_first=True, padding_value=-100)
        memory = self.transformer.encoder(self.project(self.features[list(images)]))
        logits = self.output(self.decode(tokens[:, :-1].clamp(min=0), memory))
        self.update(nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()))

    def self_critical(self, captions):
        images = torch.randperm(len(self.features))[: captions // BEAM]
        memory = self.transformer.encoder(self.project(self.features[images]))
        tokens, scores = torch.full((len(images), 1, 1), self.vocabulary.start), torch.zeros(len(images), 1)
        for _ in range(SAMPLE_TOKENS):
            hidden = self.decode(tokens.flatten(0, 1), memory.repeat_interleave(tokens.shape[1], dim=0))
            log_probs = self.output(hidden[:, -1]).log_softmax(dim=1).unflatten(0, tokens.shape[:2])
            scores, chosen = (scores[:, :, None] + log_probs).flatten(1).topk(BEAM)
            parents, words = chosen // log_probs.shape[2], chosen % log_probs.shape[2]
            tokens = torch.cat([tokens[torch.arange(len(images))[:, None], parents], words[:, :, None]], dim=2)
        texts = [[self.vocabulary.decode(beam) for beam in row] for row in tokens.tolist()]
        rewards = torch.from_numpy(self.reward(images.numpy(), texts, np.ones(scores.shape, bool)))
        self.update(-(scores * (rewards - rewards.mean(dim=1, keepdim=True))).mean())


def our_step(model, records, feed, title, dtype):
    stage = Stage(batch_size=CAPTIONS_PER_STEP[title], learning_rate=1e-5, dropout=0.1, beam=BEAM, min_steps=1000)
    if title == "Self-critical":
        objective = SelfCritical(model, records, feed, stage)
        objective.search = dataclasses.replace(objective.search, max_tokens=SAMPLE_TOKENS)
    else:
        objective = CrossEntropy(model, records, feed)
    return Stepper(model, stage, [Batches(objective, stage.batch_size, stage.pass_size, [0])], Team(CPU), dtype, [0])


def compare_steps(records, rounds):
    model, few = new_model(read_recipe("clip-captioner", {}), Dataset(records, [], CheckReport(), [])), records[:IMAGES]
    dtypes = list(dict.fromkeys([torch.float32, fastest_dtype(CPU)]))
    feed = Feeds(model, CPU, dtypes[-1]).of(few, Stage())
    peer = ResearchLoop(model, few, feed(np.arange(len(few)))["grid"])
    names = [f"cutline, {str(dtype).removeprefix('torch.')}" for dtype in dtypes]
    heading("Captions per second", "Research loop", *names)
    for (title, captions), theirs in zip(
        CAPTIONS_PER_STEP.items(), [peer.cross_entropy, peer.self_critical], strict=True
    ):
        ours, times = [our_step(model, few, feed, title, dtype) for dtype in dtypes], []
        for step in range(rounds + 1):
            times.append([seconds(theirs, captions), *(seconds(stepper, step) for stepper in ours)])
        their_rate, *our_rates = captions / np.median(times[1:], axis=0)
        cells = [f"{rate:.1f} ({rate / their_rate:.1f}x)" for rate in our_rates]
        row(f"{title}, {captions} captions a step", f"{their_rate:.1f}", *cells)


def measure_memory(records, folder):
    """The images are copied under new names. A toy backbone keeps their features quick to make."""
    heading("Images", "Feature cache", "Annotations alone", "Peak memory of `cutline train`")
    for copies in (1, 10):
        table, cache = folder / f"{copies}.csv", folder / f"cache{copies}"
        with table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["image", "caption"])
            for copy, record in product(range(copies), records):
                image = folder / f"{copy}-{record.image.name}"
                image.exists() or shutil.copyfile(record.image, image)
                writer.writerows([image.name, caption] for caption in record.captions)
        os.environ["CUTLINE_CACHE"] = str(cache)
        settings = ["backbone.name=test_vit", "backbone.pretrained=false", "graphs=false", "validation.share=0"]
        settings += ["stages.self_critical.epochs=0", "max_steps=20", "batch_size=80", "validations=1"]
        command = [*CUTLINE, "train", table, "--output", folder / f"model{copies}"]
        memory = peak_megabytes(
            [*command, "--recipe", "clip-captioner", *(f"--set={s}" for s in settings)], interval=0.1
        )
        read = f"from cutline.data.annotations import *; import pathlib; read_annotations(pathlib.Path({str(table)!r}))"
        annotations = peak_megabytes([sys.executable, "-c", read], interval=0.02)
        size = sum(path.stat().st_size for path in cache.rglob("*.npy")) / 1e6
        row(f"{copies * len(records):,}", *(f"{amount:,.0f} MB" for amount in (size, annotations, memory)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="timed steps of each kind; the median is shown")
    parser.add_argument("--only", choices=["steps", "memory"])
    arguments = parser.parse_args()
    records = read_annotations(arguments.captions)
    print(machine())
    if arguments.only != "memory":
        compare_steps(records, arguments.rounds)
    if arguments.only != "steps":
        with tempfile.TemporaryDirectory() as folder:
            measure_memory(records, Path(folder))


if __name__ == "__main__":
    main()
