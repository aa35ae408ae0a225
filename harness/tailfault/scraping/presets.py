"""Where well-known servers keep the standard series. The first expression that matches is used."""

PRESETS: dict[str, dict[str, tuple[str, ...]]] = {
    "vllm": {
        "server_waiting": ("sum(vllm:num_requests_waiting)",),
        "server_running": ("sum(vllm:num_requests_running)",),
        # Each engine steps all of its running requests together.
        "batch_size": ("avg(vllm:num_requests_running)",),
        # Both run from 0 to 1, whatever their names say.
        "kv_cache_use": ("avg(vllm:kv_cache_usage_perc)", "avg(vllm:gpu_cache_usage_perc)"),
        "server_tokens": ("sum(vllm:generation_tokens_total)",),
    },
    "triton": {
        "server_waiting": ("sum(nv_inference_pending_request_count)",),
        "batch_size": ("sum(nv_inference_count) / sum(nv_inference_exec_count)",),
        "gpu_use": ("avg(nv_gpu_utilization)",),
        "power_watts": ("sum(nv_gpu_power_usage)",),
    },
    "llama.cpp": {
        "server_waiting": ("sum(llamacpp:requests_deferred)",),
        "server_running": ("sum(llamacpp:requests_processing)",),
        # Its n_busy_slots_per_decode is a mean since the server started, which no fault would move.
        "batch_size": ("avg(llamacpp:requests_processing)",),
        "kv_cache_use": ("avg(llamacpp:kv_cache_usage_ratio)",),
        "server_tokens": ("sum(llamacpp:tokens_predicted_total)",),
    },
    "dcgm": {
        "gpu_use": ("avg(DCGM_FI_DEV_GPU_UTIL) / 100",),
        "power_watts": ("sum(DCGM_FI_DEV_POWER_USAGE)",),
    },
}
