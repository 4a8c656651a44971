# Times one R expression for tests/peers.py, or evaluates it on each of many samples.
# Arguments: a file of float64 columns, their names, the number of repeats, set-up code, the code.
args <- commandArgs(TRUE)
names <- strsplit(args[2], ",")[[1]]
d <- as.data.frame(matrix(readBin(args[1], "double", file.size(args[1]) / 8), ncol = length(names)))
names(d) <- names
suppressMessages(library(mgcv))
invisible(eval(parse(text = args[4])))
code <- parse(text = args[5])
if (args[3] == "0") {
  for (d in split(d, d$sample)) cat(format(eval(code), digits = 10), "\n")
} else {
  seconds <- replicate(as.integer(args[3]), { start <- Sys.time(); eval(code); difftime(Sys.time(), start, units = "secs") })
  cat(min(seconds), sub("\\D*(\\d+).*", "\\1", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)), "\n")
}
