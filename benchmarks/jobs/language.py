"""transformers, accelerate, peft, safetensors and sentence-transformers."""

import tempfile

import numpy as np
import torch

from benchmarks.jobs import SENTENCES, job, photograph, train

BERT, LABELS = "distilbert/distilbert-base-uncased", [1, 0, 1, 0, 0, 1, 0, 1]


def _classifier():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(0)
    batch = AutoTokenizer.from_pretrained(BERT)(SENTENCES, padding=True, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(BERT), {**batch, "labels": torch.tensor(LABELS)}


def _tuning(model, batch, rate):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=rate)
    return lambda: train(model, optimizer, lambda batch: model(**batch).loss, [batch] * 3)


@job(pretrained=True)
def distilbert_loop():
    return _tuning(*_classifier(), 2e-5)


@job(pretrained=True)
def distilbert_lora():
    from peft import LoraConfig, get_peft_model

    model, batch = _classifier()
    config = LoraConfig(task_type="SEQ_CLS", r=8, lora_dropout=0.1, target_modules=["q_lin", "v_lin"])
    return _tuning(get_peft_model(model, config), batch, 1e-3)


def _trained_and_resumed(new_model, rows, steps):
    from transformers import Trainer, TrainingArguments

    with tempfile.TemporaryDirectory() as folder:
        options = {"per_device_train_batch_size": 8, "logging_steps": 1, "report_to": [], "disable_tqdm": True}
        arguments = TrainingArguments(folder, max_steps=steps, save_steps=steps // 2 + 1, use_cpu=True, **options)
        logs = []
        for checkpoint in (None, f"{folder}/checkpoint-{steps // 2 + 1}"):
            trainer = Trainer(new_model(), arguments, train_dataset=rows, eval_dataset=rows)
            trainer.train(resume_from_checkpoint=checkpoint)
            logs += [[entry["loss"], entry["grad_norm"]] for entry in trainer.state.log_history if "loss" in entry]
        return logs, trainer.evaluate()["eval_loss"]


@job(pretrained=True)
def distilbert_trainer():
    batch = _classifier()[1]
    rows = [{name: column[i] for name, column in batch.items()} for i in range(8)]
    return lambda: _trained_and_resumed(lambda: _classifier()[0], rows, 10)


def _new_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=50, num_hidden_layers=2, tie_word_embeddings=True, **sizes))


@job()
def new_llama():
    """A model of random weights, through `Trainer`, LoRA, its files, `generate` and `compile`."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    def work():
        with tempfile.TemporaryDirectory() as folder:
            _new_llama().save_pretrained(folder)
            model, tokens = AutoModelForCausalLM.from_pretrained(folder), torch.randint(3, 50, (8, 12))
            results = [model.generate(tokens[:2], max_new_tokens=6, **way) for way in _WAYS]
            results.append(
                _tuning(get_peft_model(model, LoraConfig(r=2)), {"input_ids": tokens, "labels": tokens}, 0.01)()
            )
        return results, _trained_and_resumed(_new_llama, [{"input_ids": row, "labels": row} for row in tokens], 4)

    return work


_WAYS = {"do_sample": False}, {"do_sample": True, "top_k": 20, "top_p": 0.9}, {"do_sample": False, "num_beams": 3}


def _generating(kind, name, prompt):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    inputs = tokenizer(prompt, return_tensors="pt")

    def work():
        torch.manual_seed(0)
        return [tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=20, **way)) for way in _WAYS]

    return work


@job(pretrained=True)
def distilgpt2():
    return _generating("AutoModelForCausalLM", "distilbert/distilgpt2", "The best way to learn a language is")


@job(pretrained=True)
def smollm2():
    return _generating("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", "Gravity is")


@job(pretrained=True)
def t5():
    return _generating("AutoModelForSeq2SeqLM", "google-t5/t5-small", "translate English to German: " + SENTENCES[2])


@job(pretrained=True)
def whisper():
    from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

    processor, model = (
        kind.from_pretrained("openai/whisper-tiny") for kind in (AutoProcessor, AutoModelForSpeechSeq2Seq)
    )
    time = np.arange(48000) / 16000
    sound = (np.sin(2 * np.pi * 220 * time * (1 + time)) * np.sin(3 * time) ** 2).astype("float32")

    def work():
        features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
        return features[0, ::8, :300:10], model.generate(features, max_new_tokens=12, language="en")

    return work


@job(pretrained=True)
def vit_pipeline():
    from transformers import pipeline

    classify, image = pipeline("image-classification", "google/vit-base-patch16-224"), photograph()
    return lambda: [(guess["label"], guess["score"]) for guess in classify(image)]


@job(pretrained=True)
def sentence_search():
    from sentence_transformers import SentenceTransformer, util

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def work():
        corpus = model.encode(SENTENCES, convert_to_tensor=True)
        queries = [model.encode(text, convert_to_tensor=True) for text in ("bad weather", "a comedy", "the economy")]
        hits = util.semantic_search(torch.stack(queries), corpus, top_k=3)
        return corpus[:, :8], [[(hit["corpus_id"], hit["score"]) for hit in row] for row in hits]

    return work
