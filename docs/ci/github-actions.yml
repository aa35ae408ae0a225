# Copy to .github/workflows/tailfault.yml. It expects nightly.yaml at the top of the repository, and a
# repository variable TAILFAULT_SOURCE: the path of a tailfault checkout, or git+URL@COMMIT.
name: tailfault

on:
  schedule:
    - cron: "17 2 * * *"
  pull_request:
  workflow_dispatch:
    inputs:
      accept:
        description: This change is deliberate
        type: boolean
      pin:
        description: Pin the limits against slow creep
        type: boolean

permissions:
  contents: read

# Each job saves a whole copy of the history, so of two at once only one would be remembered.
concurrency:
  group: tailfault-${{ github.ref }}

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install tailfault
        env:
          TAILFAULT_SOURCE: ${{ vars.TAILFAULT_SOURCE }}
        run: pip install "${TAILFAULT_SOURCE:?set this repository variable}"
      - name: Let the lab make its namespaces without root
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/cache/restore@v4
        with:
          path: tailfault-history
          key: tailfault-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tailfault-history-

      - name: Run and gate, and once more to confirm
        env:
          ACCEPT: ${{ inputs.accept && 'yes' || '' }}
          PIN: ${{ inputs.pin && 'yes' || '' }}
        run: |
          for out in runs/first runs/rerun; do
            status=0
            tailfault run nightly.yaml --out "$out" --yes || status=$?
            case $status in 0 | 1 | 3) ;; *) exit "$status" ;; esac
            status=0
            tailfault gate "$out" --history tailfault-history ${ACCEPT:+--accept} ${PIN:+--pin} || status=$?
            if [ -f "$out/gate.md" ]; then cat "$out/gate.md" >>"$GITHUB_STEP_SUMMARY"; fi
            if [ "$status" != 3 ]; then break; fi
          done
          exit "$status"

      # A pull request confirms in its own copy of the history, which is never saved.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        with:
          path: tailfault-history
          key: tailfault-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: tailfault-${{ github.run_attempt }}
          path: runs
