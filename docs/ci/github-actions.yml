# Copy to .github/workflows/tailfault.yml. It expects nightly.yaml and ci/tailfault-gate.sh in the
# repository, and a repository variable TAILFAULT_SOURCE: the path of a tailfault checkout, or git+URL@COMMIT.
# The first time, start it by hand with `start`. To block on it, require both jobs.
name: tailfault

on:
  schedule:
    - cron: "17 2 * * *"
  pull_request:
  workflow_dispatch:
    inputs:
      start:
        description: There is no history yet
        type: boolean
      accept:
        description: This change is deliberate
        type: boolean
      pin:
        description: Measure creep from today
        type: boolean

permissions:
  contents: write # for the branch tailfault-history

concurrency:
  group: tailfault-${{ github.ref }}

env:
  TAILFAULT_SOURCE: ${{ vars.TAILFAULT_SOURCE }}
  # Only the default branch adds to the history.
  SAVE_TO: ${{ (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) && 'origin' || '' }}
  START: ${{ inputs.start && 'yes' || '' }}
  ACCEPT: ${{ inputs.accept && 'yes' || '' }}
  PIN: ${{ inputs.pin && 'yes' || '' }}

jobs:
  first:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    outputs:
      undecided: ${{ steps.gate.outputs.undecided }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install tailfault, and let its lab make namespaces without root
        run: |
          pip install "${TAILFAULT_SOURCE:?set this repository variable}"
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run and gate
        id: gate
        run: |
          trap 'cat runs/first/gate.md >>"$GITHUB_STEP_SUMMARY" || true' EXIT
          bash ci/tailfault-gate.sh first
          if [ -f runs/undecided ]; then echo undecided=yes >>"$GITHUB_OUTPUT"; fi
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: tailfault-first
          path: runs
          overwrite: true

  # A job of its own gets another host. A slow host would confirm its own false alarm.
  rerun:
    needs: first
    if: needs.first.outputs.undecided
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install tailfault, and let its lab make namespaces without root
        run: |
          pip install "${TAILFAULT_SOURCE:?set this repository variable}"
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/download-artifact@v4
        with:
          name: tailfault-first
          path: runs
      - name: Run and gate again
        run: |
          trap 'cat runs/rerun/gate.md >>"$GITHUB_STEP_SUMMARY" || true' EXIT
          bash ci/tailfault-gate.sh rerun
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: tailfault-rerun
          path: runs/rerun
          overwrite: true
