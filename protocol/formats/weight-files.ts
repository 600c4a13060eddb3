const WEIGHT_ENDINGS =
  /\.(safetensors|gguf|ggml|onnx|onnx_data|pt|pth|ckpt|bin|h5|keras|msgpack|npz|ot|pb|tflite|nemo|pdparams|engine|plan)$/i;
/** What trainers and tokenizers save beside the weights, with the same endings. */
const COMPANIONS = /(^|\/)(training_args|optimizer|scheduler|scaler|rng_state|tokenizer|vocab)([._-][^/]*)?\.\w+$/i;

/** Whether a file's name says that it holds a model's weights. */
export function isNamedAsWeights(path: string): boolean {
  return WEIGHT_ENDINGS.test(path) && !COMPANIONS.test(path);
}
