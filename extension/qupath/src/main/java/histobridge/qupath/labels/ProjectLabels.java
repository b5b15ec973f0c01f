package histobridge.qupath.labels;

import com.google.gson.JsonObject;
import histobridge.bridge.BridgeException;
import histobridge.bridge.Message;
import histobridge.bridge.Monitor;
import histobridge.core.ClassNames;
import histobridge.core.TmaCores;
import histobridge.protocol.JobProtocol.ImageDescription;
import histobridge.protocol.LabelProtocol.LabeledCore;
import histobridge.protocol.LabelProtocol.LabeledImage;
import histobridge.protocol.LabelProtocol.TrainingRequest;
import histobridge.qupath.image.ProjectPixels;
import histobridge.qupath.image.ServedImage;
import histobridge.qupath.objects.ObjectFactory;
import histobridge.qupath.objects.Ownership;
import histobridge.qupath.objects.RegionStore;
import histobridge.qupath.objects.Scope;
import histobridge.qupath.objects.Scopes;
import histobridge.qupath.til.TilInputs;
import histobridge.qupath.til.TilScores;
import java.awt.image.BufferedImage;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.DoubleStream;
import java.util.stream.Stream;
import qupath.lib.images.ImageData;
import qupath.lib.objects.PathObject;
import qupath.lib.projects.Project;
import qupath.lib.projects.ProjectImageEntry;

/** Collects the user's annotations and corrections in a project's images, as labels for fine-tuning. */
public final class ProjectLabels {
    private final List<LabeledImage> images = new ArrayList<>();
    private final List<String> exclusionMessages = new ArrayList<>();
    private final ProjectPixels pixels;

    /** Reads each image of {@code project}. {@code openImage} is read with its unsaved changes, and may be null. */
    public ProjectLabels(Project<BufferedImage> project, ImageData<BufferedImage> openImage, Monitor monitor) {
        pixels = new ProjectPixels(project, openImage, monitor, this::addImage);
    }

    /** The pixels of the labeled images, which the caller closes. */
    public ProjectPixels pixels() {
        return pixels;
    }

    public TrainingRequest createRequest(JsonObject settings, String task, String outputDirectory) {
        return new TrainingRequest(settings, task, outputDirectory, images, exclusionMessages);
    }

    /** Returns the labels as an encoded {@link Message}, for a Python process that hosts this JVM. */
    public byte[] encode() {
        return Message.of(createRequest(null, null, null)).encode();
    }

    private Scope addImage(ProjectImageEntry<BufferedImage> entry, ImageData<BufferedImage> imageData) {
        var hierarchy = imageData.getHierarchy();
        var objects = hierarchy.getAllObjects(false).stream().filter(ProjectLabels::isCandidate).toList();
        if (objects.stream().noneMatch(ProjectLabels::isUserLabel)) {
            return null;
        }
        var scope = Scope.ofWholeImage(imageData);
        ImageDescription image;
        try {
            image = ServedImage.ofHematoxylinEosin(scope).describe();
        } catch (BridgeException e) {
            exclusionMessages.add(e.getMessage());
            return null;
        }
        var cores = Scopes.listGridCores(hierarchy).stream().map(core -> new LabeledCore(
            new Scope(imageData, core).getName(), ObjectFactory.encodeOutline(core),
            TmaCores.findPatient(core.getMetadata()))).toList();
        var regions = new ArrayList<PathObject>();
        var cells = new ArrayList<PathObject>();
        boolean hasAcceptedArea = objects.stream().anyMatch(Proposals::isAcceptedArea);
        for (var object : objects) {
            if (object.isAnnotation() && object.getROI().isArea() && !TilInputs.isCellOutline(object, scope)) {
                // Python rejects the model's analyzed area without its TILs, which accepted proposals replace.
                if (!(hasAcceptedArea && isAnalyzedArea(object) && Ownership.isTagged(object))) {
                    regions.add(object);
                }
            } else if (isUserLabel(object)) {
                cells.add(object);
            }
        }
        images.add(new LabeledImage(image, entry.getImageName(), TmaCores.findPatient(entry.getMetadata()), cores,
            new RegionStore(imageData).encodeRegions(regions),
            groupCentersByClass(cells.stream().filter(PathObject::isAnnotation)),
            groupCentersByClass(cells.stream().filter(PathObject::isDetection)),
            listCenters(objects.stream().filter(TilInputs::isModelTil)
                .filter(Proposals.createAcceptedAreaFilter(hierarchy).negate()).toList())));
        return scope;
    }

    /** The class of a scored outline is no label: a rough "Tumor" outline still contains stroma. */
    private static boolean isCandidate(PathObject object) {
        return !object.isTile() && !object.isTMACore() && !Proposals.isPending(object)
            && (!TilScores.isScored(object) || isAnalyzedArea(object));
    }

    private static boolean isAnalyzedArea(PathObject object) {
        return Ownership.getClassName(object).equals(ClassNames.CELLS_ANALYZED);
    }

    /** Among detections, only the model's reclassified TILs are labels. Any other class may come from a classifier. */
    private static boolean isUserLabel(PathObject object) {
        if (object.isAnnotation()) {
            return !object.getROI().isLine() && !Ownership.isUneditedRegion(object)
                && (object.getPathClass() != null || Ownership.isTagged(object));
        }
        return object.getROI().isPoint() && Ownership.isTagged(object) && !TilInputs.isModelTil(object)
            && Double.isNaN(object.getClassProbability());
    }

    private static Map<String, double[]> groupCentersByClass(Stream<PathObject> cells) {
        return cells.collect(Collectors.groupingBy(Ownership::getClassName, TreeMap::new,
            Collectors.collectingAndThen(Collectors.toList(), ProjectLabels::listCenters)));
    }

    private static double[] listCenters(List<PathObject> cells) {
        return cells.stream().map(PathObject::getROI).flatMapToDouble(roi -> roi.isPoint()
            ? roi.getAllPoints().stream().flatMapToDouble(point -> DoubleStream.of(point.getX(), point.getY()))
            : DoubleStream.of(roi.getCentroidX(), roi.getCentroidY())).toArray();
    }
}
