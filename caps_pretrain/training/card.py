"""The model card of a finished run."""

from typing import Any

from caps_pretrain.training.examples import prompt
from caps_pretrain.training.settings import DENOISING


def model_card(record: dict[str, Any]) -> str:
    """It names no file, folder or function of the corpus, so that it can be published as it is."""
    settings = record["settings"]
    on_hub = not settings["backbone"].startswith("local:")
    backbone = f"`{settings['backbone']}`" if on_hub else "A local checkpoint"
    functions = ", ".join(f"{count:,} {language}" for language, count in record["functions"].items())
    prompts = [f"`{prompt(name, 'CODE')}`" for name in settings["objectives"] if name != DENOISING]
    lines = [
        "---",
        "library_name: transformers",
        *([f"base_model: {settings['backbone']}"] if on_hub else []),
        "tags: [code, caps]",
        "---",
        "",
        "# A checkpoint from caps-pretrain",
        "",
        f"{backbone}, trained further with the objectives {', '.join(settings['objectives'])} on a corpus of",
        f"{functions} functions. The method is CAPS, from *CAPS: Code Abstraction-Based Pre-training",
        "Strategy for Smaller Language Models for Code* by Batole, Patel, Yadavally, Nguyen and Rajan.",
        "",
        "It is meant for tuning: load it with `AutoModelForSeq2SeqLM` or `peft_struct.load_backbone`,",
        "or pass its folder to `peft-struct bench --backbone`. It may repeat code from its corpus, and the",
        "licences of that code and of the starting checkpoint still apply.",
        "",
        *(
            [f"Its inputs were {', '.join(prompts)}, with targets of version {record['target_version']}.", ""]
            if prompts
            else []
        ),
        "## Settings",
        "",
        "| Setting | Value |",
        "|---|---|",
        *(
            f"| {name} | {value} |"
            for name, value in settings.items()
            if name not in ("backbone", "corpus", "objectives") and value is not None
        ),
    ]
    if scores := record["log"]["held_out"]:
        lines += [
            "",
            "## Held-out scores",
            "",
            "| Step | Objective | Language | Rows | Loss | Token accuracy | Exact match |",
            "|---|---|---|---|---|---|---|",
            *(
                "| {step} | {objective} | {language} | {rows} | {loss:.3f} | {token_accuracy:.1f} "
                "| {exact_match:.1f} |".format_map(score)
                for score in scores
                if score["step"] in (0, settings["steps"])
            ),
        ]
    return "\n".join(lines) + "\n"
