# Compares the GPU benchmarks' figures, as medians over the rounds, and judges them by the targets.
# Each line of input is: API CONTENDER put|get PIECES PIECE_BYTES MICROSECONDS|untimed
# Usage: awk -v api=UCP|NIXL -f compare.awk FIGURES

function median(key,    count, values, i, j, value) {
    count = split(samples[key], values, " ")
    for (i = 2; i <= count; i++) {
        value = values[i] + 0
        for (j = i; j > 1 && values[j - 1] + 0 > value; j--) values[j] = values[j - 1]
        values[j] = value
    }
    return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

function title(workload,    words, size) {
    split(workload, words, " ")
    size = words[3] + 0
    size = size >= 2 ^ 20 ? size / 2 ^ 20 " MiB" : size >= 1024 ? size / 1024 " KiB" : size " B"
    return words[1] " " words[2] " x " size
}

# The contender's speed over the other's; 0 if either has no timing.
function speedup(contender, other, workload) {
    if (!((contender, workload) in samples) || !((other, workload) in samples)) return 0
    return median(other SUBSEP workload) / median(contender SUBSEP workload)
}

function cell(contender, workload,    ratio) {
    if (!((contender, workload) in samples)) return (contender, workload) in untimed ? "right" : "-"
    ratio = speedup(contender, "cuda_ipc", workload)
    return sprintf("%.1f", median(contender SUBSEP workload)) (ratio ? sprintf(" %.2fx", ratio) : "")
}

function judge(name, workload, other, target,    i, ratio, best, best_ratio) {
    for (i = 1; i <= contender_count; i++) {
        ratio = contenders[i] ~ /^zipc/ ? speedup(contenders[i], other, workload) : 0
        if (ratio > best_ratio) {
            best_ratio = ratio
            best = contenders[i]
        }
    }
    printf "%s: %s, %sx %s: ", api, name, target, other
    if (!best_ratio) {
        print "no timing"
        return
    }
    ratio = speedup("zipc", other, workload)
    printf "by default %s; at best %s, by %s\n", verdict(ratio, target), verdict(best_ratio, target), best
}

function verdict(ratio, target) {
    return ratio ? sprintf("%.2fx %s", ratio, ratio >= target ? "MET" : "MISSED") : "no timing"
}

NF == 6 && ($1 == api || $1 == "driver") {
    workload = $3 " " $4 " " $5
    if (!is_listed[$2]++) contenders[++contender_count] = $2
    if (!is_listed[workload]++) workloads[++workload_count] = workload
    if ($6 == "untimed") untimed[$2, workload] = 1
    else samples[$2, workload] = samples[$2, workload] " " $6
}

END {
    printf "Through %s: median microseconds, and speed over cuda_ipc's\n%-20s", api, ""
    for (i = 1; i <= contender_count; i++) printf " %-18s", contenders[i]
    for (row = 1; row <= workload_count; row++) {
        printf "\n%-20s", title(workloads[row])
        for (i = 1; i <= contender_count; i++) printf " %-18s", cell(contenders[i], workloads[row])
    }
    print ""
    judge("puts of 16,384 scattered 32 KiB pieces", "put 16384 32768", "cuda_ipc", 5)
    judge("gets of 16,384 scattered 32 KiB pieces", "get 16384 32768", "cuda_ipc", 5)
    judge("rate of 8 B puts", "put 1024 8", "cuda_ipc", 3)
    judge("latency of one put", "put 1 8", "cuda_ipc", 1)
    judge("a put of 64 MiB", "put 1 67108864", "bare", 0.95)
}
