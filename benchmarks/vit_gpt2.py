"""The peer for captioning: ViT-GPT2 under transformers, in its shape with random weights.

python benchmarks/vit_gpt2.py FOLDER IMAGE...   captions with a model that `save` wrote
"""

import sys

import torch
from PIL import Image
from pillow_heif import register_heif_opener
from transformers import GPT2Config, VisionEncoderDecoderConfig, VisionEncoderDecoderModel, ViTConfig, ViTImageProcessor
from transformers.utils import logging

logging.set_verbosity_error()
logging.disable_progress_bar()
register_heif_opener()


def save(folder):
    config = VisionEncoderDecoderConfig.from_encoder_decoder_configs(ViTConfig(), GPT2Config())
    VisionEncoderDecoderModel(config).save_pretrained(folder)
    return folder


def load(folder):
    """A function from paths to tokens: beam 5, 12 new tokens, batches of 8."""
    model, processor = VisionEncoderDecoderModel.from_pretrained(folder).eval(), ViTImageProcessor()
    end, options = GPT2Config().eos_token_id, {"num_beams": 5, "min_new_tokens": 12, "max_new_tokens": 12}

    @torch.inference_mode()
    def caption(paths):
        for start in range(0, len(paths), 8):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + 8]]
            pixels = processor(images, return_tensors="pt").pixel_values
            model.generate(pixels, decoder_start_token_id=end, pad_token_id=end, **options).tolist()

    return caption


if __name__ == "__main__":
    load(sys.argv[1])(sys.argv[2:])
