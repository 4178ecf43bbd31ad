"""Small random checkpoints of real architectures, and the plain Transformers call for each."""

import torch
import transformers as hf

LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
TEXT = {**LAYERS, "vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}


def class_token(model, inputs):
    return model.base_model(**inputs).last_hidden_state[:, 0]


def image_features(model, inputs):
    return model.get_image_features(**inputs).pooler_output


def pooler(model, inputs):
    return model.base_model(**inputs).pooler_output.flatten(1)


def unmasked_class_token(model, inputs):
    model.config.mask_ratio = 0.0
    return class_token(model, inputs)


# The model's class, its config, its processor, and the plain call.
ARCHITECTURES = {
    "clip": lambda: (
        hf.CLIPModel,
        hf.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=20),
        hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE),
        image_features,
    ),
    "vit_msn": lambda: (
        hf.ViTMSNModel,
        hf.ViTMSNConfig(**VISION),
        hf.ViTImageProcessorPil(size=SQUARE),
        class_token,
    ),
    "dinov2": lambda: (
        hf.Dinov2Model,
        hf.Dinov2Config(**VISION),
        hf.BitImageProcessorPil(**CROPPED),
        class_token,
    ),
    "siglip_tower": lambda: (
        hf.SiglipVisionModel,
        hf.SiglipVisionConfig(**VISION),
        hf.SiglipImageProcessorPil(size=SQUARE),
        pooler,
    ),
    "vit_classifier": lambda: (
        hf.ViTForImageClassification,
        hf.ViTConfig(**VISION),
        hf.ViTImageProcessorPil(size=SQUARE),
        class_token,
    ),
    "vit_mae": lambda: (
        hf.ViTMAEModel,
        hf.ViTMAEConfig(**VISION),
        hf.ViTImageProcessorPil(size=SQUARE),
        unmasked_class_token,
    ),
    "resnet": lambda: (
        hf.ResNetForImageClassification,
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
        hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.875),
        pooler,
    ),
    # Its processor keeps each image's shape, and gives patches and a mask.
    "siglip2": lambda: (
        hf.Siglip2Model,
        hf.Siglip2Config(text_config=TEXT, vision_config={**LAYERS, "patch_size": 8, "num_patches": 16}),
        hf.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16),
        image_features,
    ),
}


def save_checkpoint(name, folder):
    model_class, config, processor, _ = ARCHITECTURES[name]()
    torch.manual_seed(0)
    model_class(config).save_pretrained(folder)
    processor.save_pretrained(folder)


@torch.inference_mode()
def plain_call(model_class, call, checkpoint, images, whole=True):
    """With ``whole``, a processor that would cut out the centre squeezes all of the picture into that size."""
    model = model_class.from_pretrained(checkpoint, dtype=torch.float32).eval()
    processor = hf.AutoImageProcessor.from_pretrained(checkpoint, backend="pil")
    inputs = processor(images=images, return_tensors="pt")
    if whole and inputs["pixel_values"].ndim == 4:
        squeezed = [image.resize(inputs["pixel_values"].shape[:1:-1], processor.resample) for image in images]
        inputs = processor(images=squeezed, do_resize=False, do_center_crop=False, return_tensors="pt")
    return call(model, inputs).numpy()
