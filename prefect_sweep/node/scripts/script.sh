# shellcheck shell=bash disable=SC2153,SC2154,SC2016
# Writes the script of the user's shell, from the job's file and the parts in stages.sh.
#
# Each value goes into the script as a quoted word, right before the part that needs it. That is
# why nothing of ours has to be kept in that shell while the user's text runs.

add() { script+=$1$'\n'; }

# Takes names and values in turn, and adds assignments to our variables of those names.
add_values() {
    local line
    printf -v line "$MARK%s=%q " "$@"
    add "$line"
}

# What is added from here to `end_stage` runs only while nothing has failed.
begin_stage() {
    add "if ((${MARK}status == 0)); then"
    add "builtin printf '$MARK stage=$1\\n' >>\"\$${MARK}notes\""
}

end_stage() { add 'fi'; }

add_step() { add "\"\${${MARK}step[@]}\" $1; ${MARK}status=\$?"; }

# Listing the traps takes a process, and there are none before any text of the user's has run.
add_pause() {
    if [ -n "$1" ]; then add "$PART_pause_traps"; else add "$PART_pause"; fi
    add "$PART_paused"
    add_values notes "$notes"
}

add_steps() {
    local words bash
    printf -v bash %q "$BASH"
    if ((${#container[@]})); then bash='"$BASH"'; fi
    printf -v words ' %q' "$scripts/$RUNTIME" "$root" "$job_file" "$attempt" "$notes" "$cpu" "$PATH"
    add "${MARK}step=(builtin command $bash -p$words)"
}

add_variables() {
    local words
    printf -v words ' %q' "${own_variables[@]}" "${later_variables[@]}"
    add "builtin export$words"
    if [ -n "$python" ]; then
        printf -v words %q "$python"
        add "[[ ! -x $words/python3 ]] || builtin export PATH=$words:\"\$PATH\""
    fi
    if [ -n "$has_programs" ]; then
        printf -v words %q "$attempt/$WORK"
        add "builtin export PATH=$words:\"\$PATH\""
    fi
}

# Recipes call a function by this name. Only a call that came back leaves its result.
add_call() {
    local call returned noted
    printf -v call '%q ' "$scripts/$CALL" "$attempt" "$notes" "$MARK" "$root/$INPUTS" "$repeat" \
        "${manifest:-null}"
    printf -v returned %q "$attempt/$RETURNED"
    printf -v noted %q "$notes"
    add "function _sweep_call {
        python3 -B -u $call\"\$@\" || builtin return
        [[ -f $returned ]] || { builtin echo '$MARK unreturned=yes' >>$noted; builtin return 1; }
    }"
}

add_setup() {
    local at
    for at in "${!setup[@]}"; do
        begin_stage setup
        add_values text "${setup[at]}" item $((at + 1))
        # An item that looks at `$?` does its own checking.
        if [[ ${setup[at]} == *[$'\n;']*[![:space:]]* && ${setup[at]} != *'$?'* ]]; then
            add "$PART_watch_setup"
        fi
        add "$PART_user_text"
        add_pause traps
        end_stage
    done
}

add_build() {
    local measured="("$'\n'"$PART_untimed"$'\n'"$PART_note_build_peak"$'\n'"); ${MARK}status=\$?"
    begin_stage build
    add_values text "$build" getrusage "$getrusage"
    if [ -z "$shared_build" ]; then
        add "$measured"
    else
        add_step take_build
        add "case \$${MARK}status in"
        add "$BUILD_ALONE) $measured ;;"
        add "$BUILD_FOR_ALL) $measured"
        add "\"\${${MARK}step[@]}\" leave_build \"\$${MARK}status\" ;;"
        add 'esac'
    fi
    end_stage
}

# They come after the build, so that they can ask what it has made for its version.
add_records() {
    local at
    begin_stage record
    for ((at = 0; at < ${#records[@]}; at += 2)); do
        add_values name "${records[at]}" text "${records[at + 1]}"
        add "$PART_record"
    done
    end_stage
}

add_command() {
    add_values text "$command" getrusage "$getrusage" spare_peak "$spare_peak"
    if ((warmup)); then
        add_values rounds "$warmup" warmup "$attempt/$WARMUP"
        add "$PART_warm_up"
    fi
    add "if ((${MARK}status == 0)); then"
    add "$PART_note_date"
    if [ -n "$awaits_setup" ]; then
        add "$PART_lend_wait"
        add "$PART_timed &"
        add "$PART_answer_wait"
    else
        add "$PART_timed"
    fi
    add "${MARK}status=\$?"
    add "$PART_note_date"
    add 'fi'
}

# The wrapper's `keep_cap` learns from a file when the command starts and ends.
add_capped_command() {
    local file
    printf -v file %q "$attempt/$COMMANDING"
    add ">|$file"
    add_command
    add "builtin echo ended >|$file"
}

# Without these the wrapper looks for the outputs itself, which takes no process.
add_checks() {
    if ((${#outputs[@]})); then
        begin_stage outputs
        add_step check_outputs
        end_stage
    fi
    if [ -n "$validate" ]; then
        begin_stage validate
        add_values text "$validate" export "SWEEP_STDOUT=$attempt/$STDOUT"
        add "$PART_untimed"
        end_stage
    fi
    if [ -n "$destination" ]; then
        add "if ((${MARK}status != 0)); then \"\${${MARK}step[@]}\" deliver_failed; fi"
        begin_stage destination
        add_step deliver_outputs
        end_stage
    fi
}

# The script exports the job's `env`, so that LD_PRELOAD and the like do not act on bash itself.
# What bash reads or resets as it starts must be there before.
sort_variables() {
    local entry
    startup_file=$inherited_startup_file
    for entry in "${variables[@]}"; do
        case ${entry%%=*} in
            BASH_ENV) early_variables+=("$entry") startup_file=${entry#*=} ;;
            IFS) early_variables+=("$entry") ;;
            SHELLOPTS | BASHOPTS | UID | EUID | PPID) fixed_variables+=("$entry") ;;
            *) later_variables+=("$entry") ;;
        esac
    done
}

write_script() {
    local script=$'{\n' name
    sort_variables
    add_pause "$startup_file"
    add "${MARK}status=0"
    if ((${#container[@]})); then
        add_steps
        begin_stage prepare
        add_step gather
        end_stage
    fi
    add_variables
    for name in "${login_functions[@]}"; do
        name=PART_$name
        add "${!name}"
    done
    if [[ $command == *_sweep_call* ]]; then add_call; fi
    add_setup

    add_values steps "$attempt/$STEPS" stdout "$attempt/$STDOUT" stderr "$attempt/$STDERR" \
        out 41 err 42
    if [ -n "${setup[*]}$startup_file" ]; then add "$PART_after_setup"; fi
    add "$PART_note_software"
    if [ -n "$shared_build$checks_in_shell" ] || ((warmup)); then add_steps; fi
    if [ -n "$warning" ]; then
        add_values warning "$warning"
        add "$PART_heed_warning"
    fi
    if [ -n "$build" ]; then add_build; fi
    if ((${#records[@]})); then add_records; fi
    begin_stage command
    if [ -n "$cap" ]; then add_capped_command; else add_command; fi
    if [ -n "$checks_in_shell" ]; then add_checks; fi
    end_stage
    add "$PART_finish"
    printf '%s}\n' "$script" >"$attempt/$SCRIPT"
}
