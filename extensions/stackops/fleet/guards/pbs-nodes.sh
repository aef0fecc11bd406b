# A partition is a node's queue, and all nodes that have none are one partition.
stackops_read_pbs() {
    stackops_members=$(timeout 15 pbsnodes -a | awk -v mark="$stackops_mark" '
        function show() {
            if (name == "") return
            out = field["state"] ~ /offline/
            ours = out && index(field["comment"], mark) == 1
            print field["queue"] "|" name "|" (ours ? "closed" : out ? "taken" : "open") "|" field["comment"]
            split("", field)
        }
        /^[^ \t]/ { show(); name = $1; sub(/\..*/, "", name) }
        $2 == "=" { field[$1] = substr($0, index($0, " = ") + 3) }
        END { show() }')
    stackops_find_self
}
stackops_close_pbs() { timeout 15 pbsnodes -o -C "$1" "$stackops_node"; }
stackops_reopen_pbs() { timeout 15 pbsnodes -r -C '' "$stackops_node"; }
