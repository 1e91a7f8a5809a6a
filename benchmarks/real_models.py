"""What critlab reads in models that others wrote. Needs `transformers` and the network.

    python benchmarks/real_models.py [NAME ...]

The inputs are few and small, so that a laptop takes minutes.
"""

import sys
import time

import numpy as np
import torch

import critlab
from critlab.config import make_config
from critlab.data import load_dataset
from critlab.report.readout import headline
from critlab.session.derived import chi_per_unit

SENTENCES = [
    "The river rose all night, and by morning the lower fields were under a foot of brown water.",
    "She put the kettle on, found two clean cups, and asked him what he had come so far to say.",
    "Prices fell for a third month in a row, which the bank took as a sign that its policy works.",
    "To compile the program, install the library first and then run the build script at the top.",
]


def images(count, side):
    """Fashion-MNIST, enlarged and in three equal channels: (count, side, side, 3)."""
    grey = load_dataset(make_config(), print).x_test[:count]
    return np.kron(grey, np.ones((1, side // 14, side // 14, 3), np.float32))


def resnet50(trained=True, side=112):
    from transformers import AutoConfig, AutoModelForImageClassification

    name = "microsoft/resnet-50"
    if trained:
        model = AutoModelForImageClassification.from_pretrained(name)
    else:
        model = AutoModelForImageClassification.from_config(AutoConfig.from_pretrained(name))
    inputs = images(8, side).transpose(0, 3, 1, 2)
    return critlab.probe(model, inputs, training=not trained, probes=16)


def distilgpt2(trained=True):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    if trained:
        model = AutoModelForCausalLM.from_pretrained(name)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name))
    tokenize = AutoTokenizer.from_pretrained(name)
    tokens = tokenize(SENTENCES, return_tensors="pt", truncation=True, max_length=16)
    return critlab.probe(model, tokens, training=False, probes=16)


def keras_application(name):
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=(56, 56, 3), classes=10)
    return critlab.probe(model, images(16, 56), probes=16)


MODELS = {
    "resnet-50": resnet50,
    "resnet-50-fresh": lambda: resnet50(trained=False, side=56),
    "distilgpt2": distilgpt2,
    "distilgpt2-fresh": lambda: distilgpt2(trained=False),
    "MobileNetV2": lambda: keras_application("MobileNetV2"),
    "VGG16": lambda: keras_application("VGG16"),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        torch.manual_seed(0)
        start = time.perf_counter()
        reading = MODELS[name]()
        median = np.median(chi_per_unit(reading.session, reading))
        print(
            f"== {name}: {headline(reading.session, reading, reading.verdict)};",
            f"median chi per unit {median:.3g};",
            end=" ",
        )
        print(f"{time.perf_counter() - start:.0f} s\n{reading}\n", flush=True)
