"""Caption metrics. Only CLIPScore and BERTScore import torch."""
