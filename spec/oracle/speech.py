"""Writes spec/fixtures/tasks/speech.json: Whisper's features of a made-up sound, and what whisper-tiny hears in
espeak-ng's speech. It needs espeak-ng.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soxr
import transformers
from scipy.io import wavfile

MODEL = "openai/whisper-tiny"
STORY = (
    "The old man walked into the village and asked for a room. The road to the north was closed. "
    "Nobody had seen the king for many years. In the morning he bought a horse and some bread. "
    "Then he rode over the mountains and down to the sea. There was a small ship in the water. "
    "The captain wanted five gold coins. He paid the money and went to sleep. "
    "When he opened his eyes, the sun was high in the sky. They came to the island after three days."
)
CASES = [
    dict(title="a sentence, and its language", voice="en-us", text="Hello, how are you today?", options={}),
    dict(title="German", voice="de", text="Guten Morgen, wie geht es dir?", options={"language": "de"}),
    dict(title="a clip over 30 s", voice="en-us", text=STORY, options={"return_timestamps": True}),
]


def features():
    """Every 37th value, of the first 20 frames."""
    times = np.arange(3000) / 16000
    sound = np.sin(2 * np.pi * (300 + 9000 * times) * times) * 0.5
    made = transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000).input_features[0]
    return made.T[:20].flatten()[::37].tolist()


def speak(case):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["espeak-ng", "-v", case["voice"], "-s", "130", "-w", f"{folder}/a.wav", case["text"]], check=True
        )
        rate, samples = wavfile.read(f"{folder}/a.wav")
    return soxr.resample((samples / 32768).astype(np.float32), rate, 16000)


def hear(model, processor, case):
    sound, options = speak(case), case["options"]
    long = dict(truncation=False, padding="longest", return_attention_mask=True) if len(sound) > 480000 else {}
    inputs = processor(sound, sampling_rate=16000, return_tensors="pt", **long)
    if not options.get("return_timestamps"):
        return {"text": processor.decode(model.generate(**inputs, **options)[0], skip_special_tokens=True)}
    chunks = [
        {
            "text": processor.decode(each["tokens"], skip_special_tokens=True),
            "timestamp": [float(each["start"]), float(each["end"])],
        }
        for each in model.generate(**inputs, **options, return_segments=True)["segments"][0]
    ]
    return {"text": "".join(chunk["text"] for chunk in chunks), "chunks": chunks}


def main():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    processor = transformers.WhisperProcessor.from_pretrained(MODEL)
    cases = [{**case, "expected": hear(model, processor, case)} for case in CASES]
    path = Path(__file__).parents[1] / "fixtures/tasks/speech.json"
    path.write_text(json.dumps({"features": features(), "cases": cases}, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
