"""The slow tests that only `make test-all` runs, so that CI fits 25 minutes on two cores.

A name without parameters stands for all of them.
"""

THOROUGH = {
    "agent/test_healing.py": [
        "test_a_signal_heals_saves_and_reports[1]",
        "test_a_frozen_agent_is_killed_and_its_node_restored",
        "test_recover_never_calls_a_node_clean_that_it_could_not_find",
        "test_a_local_node_is_the_controllers_own_network",
        "test_a_misspelt_interface_is_refused_before_any_change",
    ],
    "features/check/test_real_paths.py": ["test_a_users_own_mtu_is_found_whatever_the_sender_has_learned"],
    "features/search/budget/test_command.py": [
        "test_a_search_applies_its_levels_and_leaves_reports_and_ordinary_runs"
    ],
    "cli/test_builds.py": ["test_a_build_or_a_standby_outside_the_lab_needs_consent"],
    "cli/test_failures.py": [
        "test_a_disk_that_fills_while_the_run_is_sealed",
        "test_a_disk_that_is_full_from_the_start",
        "test_a_part_that_is_lost",
        "test_a_frozen_relays_timeouts_are_not_held_against_the_server",
        "test_a_killed_controller_loses_little",
        "test_servers_that_never_answer_never_stop_or_talk_nonsense",
        "test_too_few_descriptors_for_the_requests_in_flight",
        "test_no_change_is_made_that_cannot_be_noted",
    ],
    "cli/test_runs.py": [
        "test_a_flap_that_stalls_ten_second_streams_is_blamed",
        "test_a_delay_in_front_of_one_stage_is_traced_to_it",
        "test_a_rate_beyond_the_generator_ends_and_is_invalid",
        "test_a_reader_that_leaves_does_not_stop_the_run",
        "test_a_killed_part_ends_the_run_with_a_partial_report[tailfault.sim]",
        "test_a_dead_server_is_found_by_the_preflight[two-site]",
        "test_abort_if_ends_a_run_early_and_heals[limit1-60s-took over 500ms]",
    ],
    "cli/test_workers.py": [
        "test_a_lost_worker_gives_a_partial_report",
        "test_abort_if_watches_a_closed_loop",
    ],
    "docs/test_tailfault_commands.py": ["test_a_short_page_is_followed_in_a_real_lab"],
    "features/search/shrink/test_search.py": ["test_a_real_shrink_writes_a_switchback"],
    "faults/test_netem.py": [
        "test_a_tuned_tree_is_the_same_before_during_and_after",
        "test_faults_add_to_what_the_operators_tree_does",
        "test_fq_codel_lets_a_light_flow_past_the_filler",
        "test_the_native_queue_expression_feeds_a_size_limit",
    ],
    "labs/test_compose.py": [
        "test_the_five_main_faults_are_blamed_between_two_plain_services",
        "test_a_run_that_is_cut_short_takes_its_lab_down[9]",
    ],
    "nodes/test_container.py": ["test_a_killed_run_of_an_ordinary_user_leaves_nothing"],
    "nodes/test_contract.py": [
        "test_load_starts_and_a_flood_ends_on_it[netns]",
        "test_load_starts_and_a_flood_ends_on_it[enter]",
    ],
    "reports/test_page.py": [
        "test_other_shapes_of_run",
        "test_a_name_in_a_tooltip_stays_text",
        "test_the_page_lists_only_the_worst_of_thousands_of_cameras",
        "test_a_pipeline_shows_its_stages_and_amplification_and_fits_a_phone",
    ],
    "scenario/test_saved_run.py": ["test_a_real_run_is_repeated_from_its_folder_alone"],
    "test_api.py": ["test_a_block_that_did_not_meet_its_fault_fails[50ms-give a longer length]"],
    "test_plugins.py": ["test_a_broken_kind_fails_only_the_scenarios_that_name_it"],
}


def is_thorough(item):
    names = THOROUGH.get(item.nodeid.removeprefix("tests/").partition("::")[0], ())
    return item.name in names or item.originalname in names
