"""Fine-tune a pretrained DistilBERT to tell praise from complaint: python -m numbagrad examples/finetune.py

This is a plain PyTorch program. It needs `pip install transformers`, and downloads the model, which is 270 MB.
"""

import itertools
import time

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased"
SEEN = ["dull", "awful", "a mess", "far too long"], ["great", "a delight", "moving", "well worth it"]
UNSEEN = ["tedious", "a waste of time"], ["wonderful", "a real treat"]


def reviews(verdicts):
    """Sentences, and a label for each."""
    subjects = "The film", "Her new book", "Our dinner", "The concert"
    rows = [
        (f"{subject} was {verdict}.", label)
        for label, words in enumerate(verdicts)
        for subject, verdict in itertools.product(subjects, words)
    ]
    return [text for text, _ in rows], torch.tensor([label for _, label in rows])


def main():
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    texts, labels = reviews(SEEN)
    for epoch in range(5):
        start = time.perf_counter()
        for chosen in torch.randperm(len(texts)).split(8):
            batch = tokenizer([texts[i] for i in chosen], padding=True, return_tensors="pt")
            loss = model(**batch, labels=labels[chosen]).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}, {time.perf_counter() - start:.2f} s")
    texts, labels = reviews(UNSEEN)
    with torch.no_grad():
        logits = model.eval()(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    print(f"accuracy on unseen words: {(logits.argmax(1) == labels).float().mean():.0%}")


if __name__ == "__main__":
    main()
