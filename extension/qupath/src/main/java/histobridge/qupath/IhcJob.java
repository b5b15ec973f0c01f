package histobridge.qupath;

import histobridge.bridge.BridgeException;
import histobridge.core.WorkflowScript;
import histobridge.protocol.LabelProtocol;
import histobridge.protocol.LabelProtocol.IhcRequest;
import histobridge.qupath.image.ProjectPixels;
import histobridge.qupath.image.ServedImage;
import histobridge.qupath.labels.Proposals;
import histobridge.qupath.objects.Scope;
import histobridge.qupath.objects.Scopes;
import histobridge.qupath.objects.ViewerUpdates;
import java.awt.image.BufferedImage;
import java.util.function.UnaryOperator;
import qupath.lib.images.ImageData;
import qupath.lib.projects.Project;
import qupath.lib.projects.ProjectImageEntry;
import qupath.lib.projects.Projects;

/** Aligns an immunostained slide to an H&amp;E image and proposes labels, which are used only once accepted. */
public final class IhcJob extends Job<IhcJob> {
    IhcJob() {
        super("ihc", null);
    }

    /**
     * Replaces the proposals in {@code imageData}, by default in the whole image. It writes a report of each alignment
     * into {@code project}, and returns a summary.
     *
     * @param ihcName the name of the immunostained image in {@code project}
     */
    public String propose(ImageData<BufferedImage> imageData, Project<BufferedImage> project, String ihcName) {
        var parents = findParents(imageData, Scopes::listRoot);
        parents.forEach(parent -> Proposals.checkUnedited(new Scope(imageData, parent)));
        var ihcData = ProjectPixels.readImageData(findEntry(project, ihcName));
        try {
            var ihc = new ServedImage(Scope.ofWholeImage(ihcData));
            var reportDirectory = Projects.getBaseDirectory(project).toPath().resolve("histobridge");
            var summaries = runOnEachScope(imageData, parents, (scope, scopeMonitor) -> {
                var image = ServedImage.ofHematoxylinEosin(scope);
                var request = new IhcRequest(settings, image.describe(), ihc.describe(),
                    reportDirectory.resolve("ihc-" + scope.getDirectoryName()).toString(), scope.encodeOutline());
                var reply = HistoBridge.getBridge()
                    .call(LabelProtocol.PROPOSE, request, ProjectPixels.combine(image, ihc), scopeMonitor);
                Proposals.replace(scope, reply.proposals());
                return scope.getName() + ": " + reply.text();
            }, UnaryOperator.identity());
            logStep(imageData, parents, "Propose labels from IHC",
                ".propose(getCurrentImageData(), getProject(), " + WorkflowScript.quote(ihcName) + ")");
            return String.join("\n\n", summaries);
        } finally {
            ProjectPixels.closeQuietly(ihcData);
        }
    }

    /** Turns all proposals in {@code imageData} into the user's regions and TILs, and returns their number. */
    public int accept(ImageData<BufferedImage> imageData) {
        var parents = findParents(imageData, Scopes::listRoot);
        int acceptedCount = Proposals.accept(imageData);
        ViewerUpdates.fireHierarchyChanged(imageData);
        logStep(imageData, parents, "Accept IHC proposals", ".accept(getCurrentImageData())");
        return acceptedCount;
    }

    private static ProjectImageEntry<BufferedImage> findEntry(Project<BufferedImage> project, String name) {
        if (project == null) {
            throw new BridgeException("No project is open; put the H&E and the immunostained slide into one.");
        }
        var entries = project.getImageList().stream().filter(entry -> entry.getImageName().equals(name)).toList();
        if (entries.size() != 1) {
            throw new BridgeException("The project has " + entries.size() + " images called " + name
                + ", expected 1; give the immunostained slide a unique name, and use that.");
        }
        return entries.getFirst();
    }
}
