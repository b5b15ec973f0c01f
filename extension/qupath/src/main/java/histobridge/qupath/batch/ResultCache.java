package histobridge.qupath.batch;

import histobridge.protocol.JobProtocol.ResultWarning;
import histobridge.qupath.objects.Ownership;
import histobridge.qupath.objects.Scope;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import qupath.lib.objects.PathObject;

/**
 * Stores a job's batch result as an image property, and reuses it while its inputs and outputs are unchanged.
 *
 * @param jobFingerprint Python's fingerprint of the settings, models and slide
 */
public record ResultCache(ImageContext context, String jobName, List<PathObject> parents, String jobFingerprint) {
    /** Stored as JSON. Each list has an element for each parent; the last two are null unless the job is generic. */
    public record Result(
        String text, List<Map<String, Double>> figures, List<List<ResultWarning>> warnings, List<String> summaries) { }

    /** Stored as JSON: the fingerprint of the inputs, the digest of the outputs, and the result. */
    private record Entry(String basis, long objects, Result done) { }

    /**
     * Returns the cached result if it is current, and otherwise computes and stores a new one.
     *
     * @param listInputs what else the result depends on; it is evaluated before and after {@code compute}
     * @param isOutput matches the job's objects, which the user may edit
     * @param compute takes whether only those objects changed
     */
    public Batch.Outcome getOrCompute(
        Supplier<List<?>> listInputs, Predicate<PathObject> isOutput, Function<Boolean, Result> compute) {
        var imageData = context.imageData();
        String property = "HistoBridge batch " + jobName + " 1";
        var entry = imageData.getProperty(property) instanceof String json
            ? Batch.GSON.fromJson(json, Entry.class) : null;
        boolean hasSameInputs =
            !context.isForced() && entry != null && entry.basis().equals(computeInputFingerprint(listInputs));
        boolean isCurrent = hasSameInputs && entry.objects() == Ownership.digestObjects(imageData, isOutput);
        var result = isCurrent ? entry.done() : compute.apply(hasSameInputs);
        if (!isCurrent) {
            imageData.setProperty(property, Batch.GSON.toJson(
                new Entry(computeInputFingerprint(listInputs), Ownership.digestObjects(imageData, isOutput), result)));
        }
        return new Batch.Outcome(result.text(), isCurrent, IntStream.range(0, parents.size()).mapToObj(index ->
            context.createPart(parents.get(index), parents, "done", result.figures().get(index),
                result.warnings() == null ? List.of() : result.warnings().get(index), null,
                result.summaries() == null ? null : result.summaries().get(index))).toList());
    }

    private String computeInputFingerprint(Supplier<List<?>> listInputs) {
        var scopes = parents.stream().map(parent -> new Scope(context.imageData(), parent).computeFingerprint());
        return jobFingerprint + " " + Batch.GSON.toJson(List.of(scopes.toList(), listInputs.get()));
    }
}
