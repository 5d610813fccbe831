"""Models to offer someone who has none in mind."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Suggestion:
    hub_id: str
    title: str
    remark: str
    download_bytes: int  # roughly


TINY = Suggestion(
    "HuggingFaceTB/SmolLM2-135M-Instruct", "SmolLM2 135M", "Tiny. Quick to try, but often wrong.", 272_500_000
)
STARTER = Suggestion(
    "HuggingFaceTB/SmolLM2-1.7B-Instruct", "SmolLM2 1.7B", "Small and quick. Good for everyday chat.", 3_430_000_000
)
SUGGESTIONS = (
    STARTER,
    TINY,
    Suggestion("Qwen/Qwen3-8B", "Qwen3 8B", "Thinks before it answers. For PCs with 16 GB of RAM.", 16_400_000_000),
    Suggestion("Qwen/Qwen3-14B", "Qwen3 14B", "Stronger at code and maths. For 32 GB of RAM.", 29_600_000_000),
)


def first_model(ram_bytes: int) -> Suggestion:
    return STARTER if ram_bytes >= 5 * 2**30 else TINY
