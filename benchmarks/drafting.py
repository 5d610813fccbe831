"""Greedy decoding with and without drafts: on a pasted text that needs small changes, and on open chat."""

import argparse
from statistics import median

from command import frostfire

from frostfire_engine.calibrate.texts import shipped

PASTED_WORDS = 300
WORDS_TO_A_TYPO = 20


def with_typos(text: str) -> str:
    words = text.split()[:PASTED_WORDS]
    for at in range(WORDS_TO_A_TYPO // 2, len(words), WORDS_TO_A_TYPO):
        longest = max(range(at, at + 4), key=lambda place: len(words[place]))
        word = words[longest]
        words[longest] = word[0] + word[2:0:-1] + word[3:]
    return " ".join(words)


def compare(name: str, prompt: str, tokens: int, arguments: argparse.Namespace) -> None:
    run = ("run", arguments.model, "--mode", arguments.mode, "--temperature", 0, "--max-tokens", tokens)
    pairs = [
        (frostfire(*run, "--prompt", prompt), frostfire(*run, "--prompt", prompt, "--no-draft"))
        for _ in range(arguments.rounds)
    ]
    drafted, plain = (median(reply["decode_tps"] for reply in side) for side in zip(*pairs, strict=True))
    same, reply = len({reply["text"] for pair in pairs for reply in pair}) == 1, pairs[-1][0]
    print(
        f"{name}: {drafted:.1f} tokens/s with drafts, {plain:.1f} without ({drafted / plain:.2f}x); "
        f"{reply['drafted_tokens']} of {reply['completion_tokens']} tokens drafted; same text: {same}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--mode", default="exact")
    parser.add_argument("--rounds", type=int, default=3)
    chosen = parser.parse_args()
    request = "Copy this text in full, correcting its spelling mistakes and changing nothing else."
    compare("Rewriting", f"{request}\n\n{with_typos(shipped('check')[0])}", 400, chosen)
    compare("Open chat", "Tell me about the history of lighthouses, and what a keeper's life was like.", 200, chosen)
