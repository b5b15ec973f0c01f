package histobridge.qupath;

import histobridge.protocol.JobProtocol.ResultWarning;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import qupath.lib.objects.PathObject;

/**
 * The result of a {@link GenericJob} for the whole image, one annotation or one TMA core.
 *
 * @param parent the object that has the measurements; the hierarchy's root for the whole image
 * @param figures the measurements by name; NaN where undefined
 * @param summary the job's summary as JSON
 */
public record JobResult(PathObject parent, String name, String text, Map<String, Double> figures,
    List<ResultWarning> warnings, String summary) {

    /** Returns one line for {@code results}, followed by one for each warning. */
    static String summarize(List<JobResult> results) {
        return results.size() == 1 ? results.getFirst().toString() : results.size() + " regions" + results.stream()
            .map(result -> ResultWarning.formatLines(result.name + ": ", result.warnings))
            .collect(Collectors.joining());
    }

    @Override
    public String toString() {
        return name + ": " + text + ResultWarning.formatLines("", warnings);
    }
}
