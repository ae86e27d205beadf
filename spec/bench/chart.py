"""Draws the main ratios of some runs of the benchmark: chart.py OUTPUT.svg RUN.json..."""

import json
import sys
from pathlib import Path
from statistics import mean

import matplotlib.pyplot as plt

# A label, and the row whose strongest rival it shows.
BARS = {
    "SmolLM2-135M decoding, int8": "speed/smollm-decode-int8",
    "SmolLM2-135M decoding, int4": "speed/smollm-decode-int4",
    "SmolLM2-135M reading 512 tokens, int8": "speed/smollm-prefill-int8",
    "Eight chats at once, int8": "chats/eight",
    "MiniLM 32 x 128, float32": "speed/minilm-32x128-float32",
    "MiniLM 32 x 128, int8": "speed/minilm-32x128-int8",
    "flan-t5-small with 4 beams, int8": "families/t5-beams",
    "whisper-base, int8": "families/whisper-base",
    "Training MiniLM": "training/minilm-float32",
    "Training GPT-2": "training/gpt2-float32",
    "Training a LoRA on SmolLM2": "training/smollm-lora-float32",
}


def strongest_rival(lines, row):
    races = [line for line in lines if line["row"] == row and line["speedup"]]
    return min(races, key=lambda line: line["speedup"])


def main(output, *runs):
    runs = [json.loads(Path(run).read_text()) for run in runs]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 3.8), layout="constrained")
    for label, row in BARS.items():
        races = [strongest_rival(lines, row) for lines in runs]
        ratios, rival = [race["speedup"] for race in races], races[0]["against"].split(":")[0].split(",")[0]
        axes.barh(label, mean(ratios), color="#4c78a8")
        axes.plot(ratios, [label] * len(ratios), "|", color="black")
        axes.annotate(f"{mean(ratios):.1f}x {rival}", (max(ratios), label), (6, -3), textcoords="offset points")
    axes.axvline(1, color="grey", linewidth=1)
    axes.margins(x=0.3, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed over the fastest peer's. A tick is one run.")
    figure.savefig(output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
