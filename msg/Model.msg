# A trained model: the bytes of a model file.
uint8[] data
