"""What a Llama needs of vLLM's CPU kernels: causal attention, greedy sampling, and the bookkeeping of a batch."""

import torch

BY_NAME = {}


def kernel(function):
    BY_NAME[function.__name__] = function
    return function


def requests(idx_mapping, query_start_loc):
    """Each request's place in the batch, its row in the engine's state, and the start and end of its tokens."""
    starts = query_start_loc.tolist()
    return [(at, row, starts[at], starts[at + 1]) for at, row in enumerate(idx_mapping.tolist()) if row >= 0]


@kernel
def init_cpu_memory_env(_nodes):
    """Memory is left unbound to NUMA nodes."""


@kernel
def get_scheduler_metadata(*_):
    """Only the compiled attention needs a schedule for its threads."""


@kernel
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *_):
    used = (slots >= 0).nonzero()[:, 0]
    blocks, offsets = slots[used] // key_cache.shape[2], slots[used] % key_cache.shape[2]
    key_cache[blocks, :, offsets] = key[used]
    value_cache[blocks, :, offsets] = value[used]


@kernel
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, starts, lengths, scale, _causal, _alibi, _window, block_table, *_
):
    for at, _row, start, end in requests(torch.arange(len(starts) - 1), starts):
        length = int(lengths[at])
        blocks = block_table[at, : -(-length // key_cache.shape[2])]
        keys, values = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        visible = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        heads = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, visible, scale=scale, enable_gqa=True
        )
        output[start:end] = heads.transpose(0, 1)


@kernel
def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


@kernel
def gather_block_table_cpu(block_table, output, idx_mapping, num_blocks, _rows):
    for at, row in enumerate(idx_mapping.tolist()):
        output[at, : num_blocks[row]] = block_table[row, : num_blocks[row]]


@kernel
def compute_slot_mapping_cpu(block_table, slots, idx_mapping, starts, positions, block_size, _enabled, padding):
    slots.fill_(padding)
    for _at, row, start, end in requests(idx_mapping, starts):
        own = positions[start:end]
        slots[start:end] = block_table[row, own // block_size] * block_size + own % block_size


@kernel
def prepare_prefill_inputs_cpu(input_ids, _next_tokens, idx_mapping, starts, all_tokens, prefill_lengths, computed):
    for _at, row, start, end in requests(idx_mapping, starts):
        if computed[row] < prefill_lengths[row]:
            input_ids[start:end] = all_tokens[row, computed[row] : computed[row] + end - start]


@kernel
def prepare_pos_seq_lens_cpu(idx_mapping, starts, computed, positions, lengths):
    lengths.zero_()
    for at, row, start, end in requests(idx_mapping, starts):
        lengths[at] = computed[row] + end - start
        positions[start:end] = torch.arange(computed[row], lengths[at])


@kernel
def combine_sampled_and_draft_tokens_cpu(input_ids, idx_mapping, last_tokens, starts, lengths, prefill_lengths, *_):
    for at, row, _start, end in requests(idx_mapping, starts):
        if lengths[at] > prefill_lengths[row]:
            input_ids[end - 1] = last_tokens[row].item()
    return starts[1 : len(idx_mapping) + 1].long() - 1


@kernel
def post_update_cpu(
    idx_mapping, computed, last_tokens, _counts, sampled, num_sampled, _rejected, starts, all_tokens, totals
):
    for at, row, start, end in requests(idx_mapping, starts):
        computed[row] += end - start
        if num_sampled[at]:
            last_tokens[row] = all_tokens[row, totals[row]] = sampled[at, 0]
            totals[row] += 1
