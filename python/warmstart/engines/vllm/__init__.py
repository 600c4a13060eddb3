"""The plugin for vLLM, whose entry point is in plugin.py. Only vLLM imports these files.

API server     plugin.py    a model's name -> choice.py -> a prefetch, and folder.py for the config and tokenizer
               resolver.py  a request's adapter -> adapters.py
each rank      loader.py    meets the others (ranks.py), and reads the weights from their host's one prefetch
"""
