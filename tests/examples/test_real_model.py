"""A real model loads through the client."""

import os

import huggingface_hub
import programs
import torch
import transformers

import tensorslice


def test_gpt2_gives_the_logits_of_from_pretrained(monkeypatch):
    monkeypatch.setenv("PATH", f"{programs.BIN}:{os.environ['PATH']}")
    name, cache = "openai-community/gpt2", huggingface_hub.constants.HF_HUB_CACHE
    theirs = transformers.GPT2LMHeadModel.from_pretrained(name)
    ours = transformers.GPT2LMHeadModel(theirs.config).eval()
    with tensorslice.open(cache) as client:
        state = tensorslice.torch.load(client, f"{name}/model")
        assert ours.transformer.load_state_dict(state, strict=False).missing_keys == []
    words = torch.tensor([[464, 3139, 286, 4881, 318]])
    assert torch.equal(ours(words).logits, theirs(words).logits)
