name: magicc warm
description: Compile a config's range, or all that a command compiles, into a bundle that starts with no compile.

inputs:
  config:
    description: The config. Give this or `command`.
    default: ""
  command:
    description: A shell command that sends the program its requests.
    default: ""
  out:
    description: The bundle's folder.
    default: dist/bundle
  remote:
    description: A folder or URL to publish to. With a config, it is also pulled from first.
    default: ""
  push:
    description: Whether to publish to `remote`. By default, a pull request does not.
    default: ${{ !startsWith(github.event_name, 'pull_request') }}

outputs:
  digest:
    description: The bundle's digest, for `magicc cache pull --expect`.
    value: ${{ steps.warm.outputs.digest }}

runs:
  using: composite
  steps:
    - name: Install magicc
      shell: bash
      run: python -m pip install "$GITHUB_ACTION_PATH"

    - name: Warm
      id: warm
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
        COMMAND: ${{ inputs.command }}
        OUT: ${{ inputs.out }}
        REMOTE: ${{ inputs.remote }}
        PUSH: ${{ inputs.push }}
      run: |
        if [[ -n "$CONFIG" && -n "$COMMAND" || -z "$CONFIG$COMMAND" ]]; then
          echo "::error::give one of the inputs config and command"
          exit 2
        fi
        if [[ "$PUSH" != true && "$PUSH" != false ]]; then
          echo "::error::the input push is true or false"
          exit 2
        fi
        if [[ -n "$COMMAND" ]]; then
          magicc warm --out "$OUT" -- bash -ec "$COMMAND"
          if [[ -n "$REMOTE" && "$PUSH" == true ]]; then
            magicc cache push "$OUT" "$REMOTE"
          fi
        elif [[ -z "$REMOTE" ]]; then
          magicc warm "$CONFIG" --out "$OUT"
          magicc validate "$OUT"
        elif [[ "$PUSH" == true ]]; then
          magicc warm "$CONFIG" --out "$OUT" --remote "$REMOTE"
        else
          magicc warm "$CONFIG" --out "$OUT" --remote "$REMOTE" --no-push
        fi
        digest=$(magicc cache ls "$OUT" --json | python -c 'import json, sys; print(json.load(sys.stdin)["bundles"][0]["digest"])')
        echo "digest=$digest" >> "$GITHUB_OUTPUT"
