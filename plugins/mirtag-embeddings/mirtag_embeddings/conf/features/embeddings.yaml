# Hidden states of a pretrained Hugging Face audio encoder (CLAP, AST, wav2vec2-style or Whisper).
_target_: mirtag_embeddings.extractor.Embeddings
model: laion/larger_clap_music_and_speech  # a name on the Hub, or a folder
revision: main  # a branch, tag or commit on the Hub
layer: -1  # 0 is the input to the first layer, -1 the encoder's output; or all
max_frame_rate: 10.0  # neighbouring frames are averaged down to this many per second; null keeps them all
batch_size: 4  # windows per forward pass
device: auto  # a GPU where there is one; or cpu, cuda, cuda:1, mps
sample_rate: 48000  # files are decoded at this rate, then resampled to the model's
trim: false
normalize: false
