# Two pretrained networks' embeddings and tags, every 3 s; downloads their weights once.
_target_: mirtag.features.Musicnn
networks: [msd, mtt]
layers: [embedding, tags]  # also available: pooled
