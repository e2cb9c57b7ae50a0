"""The registry through which Keras finds kmmd's classes in a saved file."""

import keras

#: Saves a class as `kmmd>Name`. That name, the keys of its config, the attributes that hold its
#: weights and the order of its variables are part of the file format, and never change.
register = keras.saving.register_keras_serializable("kmmd")
