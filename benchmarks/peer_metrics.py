"""CLIPScore and BERTScore as people compute them without cutline. As a script: METRIC INPUTS.json."""

import json
import sys
from pathlib import Path

import torch

BERT, BERT_LAYER = "FacebookAI/roberta-base", 10
BATCH = 64


def bert_score(images, candidates, references):
    """Under transformers 5 the package puts no space before a caption's first word, so its scores differ a little."""
    from bert_score import score
    from transformers import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    return 100 * score(candidates, references, model_type=BERT, num_layers=BERT_LAYER, device="cpu")[2].mean().item()


@torch.inference_mode()
def clip_score(images, candidates, references):
    """It embeds the references too, as RefCLIPScore needs."""
    import open_clip
    from PIL import Image

    model, _, prepare = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    model.eval()
    pixels = torch.stack([prepare(Image.open(path)) for path in images])
    texts = [*candidates, *(text for own in references for text in own)]
    tokens = open_clip.tokenize([f"A photo depicts {text}" for text in texts])
    seen = torch.cat([model.encode_image(batch, normalize=True) for batch in pixels.split(BATCH)])
    read = torch.cat([model.encode_text(batch, normalize=True) for batch in tokens.split(BATCH)])
    return 250 * (seen * read[: len(seen)]).sum(dim=1).clamp(min=0).mean().item()


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*json.loads(Path(sys.argv[2]).read_text())))
