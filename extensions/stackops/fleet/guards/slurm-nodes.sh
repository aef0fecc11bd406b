stackops_read_slurm() {
    stackops_members=$(timeout 15 sinfo --noheader --Node --all --format='%R|%N|%T|%E' |
        awk -F '|' -v mark="$stackops_mark" '{
            out = $3 ~ /^(drain|down|fail|inval|reboot)/
            ours = out && index($4, mark) == 1 && $3 !~ /[@^]|^reboot/
            print $1 "|" $2 "|" (ours ? "closed" : out ? "taken" : "open") "|" $4
        }')
    stackops_find_self
}
stackops_close_slurm() { timeout 15 scontrol update NodeName="$stackops_node" State=DRAIN Reason="$1"; }
# Unlike UNDRAIN, this also ends the state DOWN, which a long reboot brings.
stackops_reopen_slurm() { timeout 15 scontrol update NodeName="$stackops_node" State=RESUME; }
